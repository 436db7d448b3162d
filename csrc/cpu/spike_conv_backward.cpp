// The weight gradient. It is as sparse as the forward pass: with the patches' bits transposed,
// each weight adds up the rows of the output's gradient at which its input fired.
#include "cpu/kernel.h"
#include "cpu/scratch.h"
#include "cpu/spike_sums.h"

namespace uwk::conv {

// Swaps ever smaller blocks across the diagonal of a 64 x 64 matrix of bits.
template <int kHalf = 32>
UWK_INLINE void transpose_bits(u64* rows) {
  constexpr u64 kLow = ~u64{0} / ((u64{1} << kHalf) + 1);
  for (int block = 0; block < 64; block += 2 * kHalf)
    for (int i = block; i < block + kHalf; ++i) {
      const u64 moved = (rows[i] >> kHalf ^ rows[i + kHalf]) & kLow;
      rows[i] ^= moved << kHalf;
      rows[i + kHalf] ^= moved;
    }
  if constexpr (kHalf > 1) transpose_bits<kHalf / 2>(rows);
}

// The patches of some pixels, turned over: an entry is a bit of the patch, and its string has a
// bit for each pixel.
class TurnedPatches {
 public:
  static constexpr i64 kPixels = 1024;

  TurnedPatches(View<const Word> words, const Geometry& shape)
      : patches_(words, shape, kPixels), words_(shape.patch_words()), bits_(words_ * kPixels) {}

  BitStrings gather(i64 group, i64 first, i64 count) {
    patches_.gather(group, first, count, 1, 0);
    for (i64 p = 0; p < count; p += 64)
      for (i64 word = 0; word < words_; ++word) {
        u64* const square = &bits_[p * words_ + 64 * word];
        const i64 real = std::min<i64>(64, count - p);
        std::fill_n(std::copy_n(patches_.at(word) + p, real, square), 64 - real, 0);
        transpose_bits(square);
      }
    return {bits_.data(), 64 * words_, 64 * words_};
  }

 private:
  Patches patches_;
  i64 words_;
  std::vector<u64> bits_;
};

// Some channels of the output's gradient, at some pixels.
struct GradRows {
  const float* data;
  i64 pixels, channels, stride;

  UWK_INLINE Vec at(i64 p, i64 c) const {
    if (p >= pixels || c >= channels) return Vec{};
    __builtin_prefetch(data + (p + 32) * stride + c, 0, 2);
    return load(data + p * stride + c, channels - c);
  }
};

using DigitStrings = std::array<BitStrings, kMostDigits>;  // without words, past the last digit

// Both add into `out`, of shape [entries, width].
void gradient_by_rows(const DigitStrings& digits, GradRows grad, float* out, i64 width) {
  const i64 stride = digits[0].stride;
  const i64 chunk = words_in_cache(width), words = ceil_div(grad.pixels, 64);
  float* const rows = scratch(chunk * kRowsPerWord * width);
  for (i64 first = 0; first < words; first += chunk) {
    const i64 count = std::min(chunk, words - first);
    for (i64 word = 0; word < count; ++word)
      for (i64 row = 0; row < kRowsPerWord; ++row)
        for (i64 c = 0; c < width; c += kLanes)
          store(rows + (word * kRowsPerWord + row) * width + c,
                row < 64 ? grad.at(64 * (first + word) + row, c) : Vec{});
    const auto bits = [&](int place) {
      return digits[place].words ? digits[place].words + first * stride : nullptr;
    };
    add_selected_rows(
        {bits(0), stride, count, digits[0].entries, rows, out, width, false, bits(1), bits(2)});
  }
}

void gradient_by_tables(const DigitStrings& digits, GradRows grad, float* out, i64 width) {
  Vec* const sums = reinterpret_cast<Vec*>(scratch(32 * digits[0].entries));
  for_each_strip<16>(grad.channels, [&]<int kVectors>(i64 column) {
    for (int place = 0; place < kMostDigits && digits[place].words; ++place) {
      const auto row = [=](i64 p, int v) {
        return grad.at(p, column + v * kLanes) * float(1 << place);
      };
      add_by_tables<kVectors>(digits[place], ceil_div(grad.pixels, 32), row, sums, place == 0);
    }
    for (i64 entry = 0; entry < digits[0].entries; ++entry)
      for (int v = 0; v < kVectors; ++v) {
        float* const to = out + entry * width + column + v * kLanes;
        store(to, load(to) + sums[entry * kVectors + v]);
      }
  });
}

// `grad` is contiguous, of shape [T, N, H, W, C]. Each share of the pixels is added into its own
// part of `partial`, of shape [shares, sets, groups * tiles, patch bits, width].
void weight_gradient(View<const float> grad, Digits x, GeometryValues geometry,
                     View<float> partial) {
  const auto g = Geometry::from(geometry);
  const i64 shares = partial.size[0], sets = partial.size[1], tiles = partial.size[2];
  const i64 width = partial.size[4], per_group = tiles / g.groups;
  const i64 pixels = grad.numel() / g.out_channels / sets, share = ceil_div(pixels, shares);
  const Method method = choose_method(x, g, g.patch_bits(), false);
  const auto add = method == kByTables ? gradient_by_tables : gradient_by_rows;

  parallel_tasks(shares * sets * tiles, [&] {
    return [&, digits = for_each_digit<TurnedPatches>(x, g)](i64 task) mutable {
      const i64 tile = task % tiles, set = task / tiles % sets, part = task / tiles / sets;
      const i64 group = tile / per_group, column = tile % per_group * width;
      const i64 channels = std::min(width, g.group_out() - column);
      const i64 end = set * pixels + std::min((part + 1) * share, pixels);
      for (i64 first = set * pixels + part * share; first < end; first += TurnedPatches::kPixels) {
        const i64 count = std::min(TurnedPatches::kPixels, end - first);
        const float* rows = grad.data + first * g.out_channels + group * g.group_out() + column;
        DigitStrings strings{};
        for (int place = 0; place < x.count(); ++place) {
          strings[place] = digits[place].gather(group, first, count);
          // The rest of the last word is 0.
          strings[place].entries = ceil_div(g.patch_bits(), kEntryMultiple) * kEntryMultiple;
        }
        add(strings, {rows, count, channels, g.out_channels}, partial.at(part, set, tile), width);
      }
    };
  });
}
UWK_KERNEL(weight_gradient);

// The same for kDepthwise. `partial` is [shares, sets, taps, C rounded up to 16].
void depthwise_gradient(View<const float> grad, View<const Word> words, GeometryValues geometry,
                        View<float> partial) {
  constexpr i64 kSpan = 1024;  // pixels that are summed apart, which keeps rounding errors small
  const auto g = Geometry::from(geometry);
  const i64 shares = partial.size[0], sets = partial.size[1], width = partial.size[3];
  const i64 channels = g.out_channels, pixels = grad.numel() / channels / sets;
  const i64 share = ceil_div(pixels, shares), floats = g.taps() * width;
  parallel_tasks(shares * sets, [&] {
    return [&, sums = scratch(floats)](i64 task) {
      const i64 set = task % sets, part = task / sets;
      const i64 end = set * pixels + std::min((part + 1) * share, pixels);
      for (i64 first = set * pixels + part * share; first < end; first += kSpan) {
        std::fill_n(sums, floats, 0.f);
        for_each_stretch(words, g, first, std::min(kSpan, end - first), [&](i64 before, Stretch s) {
          for (i64 c = 0; c < channels; c += kLanes)
            add_depthwise_gradient(s, g, c, grad.data + (first + before) * channels, sums + c,
                                   width);
        });
        float* const out = partial.at(part, set);
        for (i64 i = 0; i < floats; ++i) out[i] += sums[i];
      }
    };
  });
}
UWK_KERNEL(depthwise_gradient);

}  // namespace uwk::conv
