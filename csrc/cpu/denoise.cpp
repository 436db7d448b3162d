// The denoiser's three passes in one walk down the image, each a row behind the one before.
#include "bits.h"
#include "cpu/core.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace uwk::denoiser {

constexpr i64 kBand = 80;  // rows in a task

// The last three rows that go into one pass, with a pixel of border at each end.
class Window {
 public:
  Window(int pass, i64 length, i64 count)
      : length_(length),
        count_(count),
        border_(denoise_border(pass)),
        words_(3 * (length + 2 * count), border_, recycled()) {}

  Word* row(i64 y) { return &words_[(y + 9) % 3 * (length_ + 2 * count_) + count_]; }
  void set_outside(i64 y) { std::fill_n(row(y), length_, border_); }

  template <int kPass>
  void filter(i64 y, Word* __restrict out) {
    const Word *above = row(y - 1), *middle = row(y), *below = row(y + 1);
    const i64 count = count_, length = length_;
    for (i64 i = 0; i < length; ++i) {
      auto around = [&](const Word* r) { return Triple{r[i - count], r[i], r[i + count]}; };
      out[i] = denoise_word(kPass, around(above), around(middle), around(below));
    }
  }

 private:
  i64 length_, count_;
  Word border_;
  std::pmr::vector<Word> words_;
};

// Both tensors are contiguous, of shape [images, H, W, words].
void denoise(View<const Word> words, i64 channels, View<Word> out) {
  const i64 height = words.size[1], count = words.size[3], length = words.size[2] * count;
  const i64 bands = ceil_div(height, kBand);
  const Word mask = channel_mask(channels, count - 1);
  parallel_for(
      words.size[0] * bands, 8192 / (length * std::min(height, kBand)), [&](i64 begin, i64 end) {
        Window first(0, length, count), second(1, length, count), third(2, length, count);
        const auto inside = [&](i64 y) { return 0 <= y && y < height; };
        for (i64 task = begin; task < end; ++task) {
          // Band by band, so that a thread keeps the rows that it has in the layers around.
          const i64 image = task % words.size[0], top = task / words.size[0] * kBand;
          for (i64 y = top - 3; y < std::min(top + kBand, height) + 3; ++y) {
            inside(y) ? void(std::copy_n(words.at(image, y), length, first.row(y)))
                      : first.set_outside(y);
            inside(y - 1) ? first.filter<0>(y - 1, second.row(y - 1)) : second.set_outside(y - 1);
            inside(y - 2) ? second.filter<1>(y - 2, third.row(y - 2)) : third.set_outside(y - 2);
            if (y - 3 < top) continue;
            Word* result = out.at(image, y - 3);
            third.filter<2>(y - 3, result);
            // The border of ones can set bits past the last channel.
            if (~mask)
              for (i64 i = count - 1; i < length; i += count) result[i] &= mask;
          }
        }
      });
}

}  // namespace uwk::denoiser
