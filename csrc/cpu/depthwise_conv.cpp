// The depthwise convolution of floats, at stride 1, with a square filter of 3, 5, 7 or 9.
#include "cpu/core.h"
#include "cpu/filter_rows.h"
#include "cpu/scratch.h"

namespace uwk::dense {
namespace {

// A task is a vector of channels in a band of one image's rows. Its neighbours are the other
// channels there, so that the band is read from memory once.
class Bands {
 public:
  // `x` is [N, H, W, C].
  Bands(In x, i64 size, i64 padding)
      : height(x.size[1] + 2 * padding - size + 1),
        width(x.size[2] + 2 * padding - size + 1),
        columns(ceil_div(width, filter::kRun) * filter::kRun),
        x_(x),
        size_(size),
        padding_(padding),
        vectors_(ceil_div(x.size[3], kLanes)) {
    const i64 rows_in_cache = std::max<i64>((64 << 10) / (x.size[2] * x.size[3]), 2 * size);
    bands_ = ceil_div(height, rows_in_cache);
    rows_ = ceil_div(height, bands_);
  }

  struct Task {
    i64 image, top, bottom, channel, lanes;
  };

  i64 count() const { return x_.size[0] * bands_ * vectors_; }
  i64 grain() const { return 16384 / (rows_ * width * size_); }
  Task task(i64 index) const {
    const i64 band = index / vectors_, top = band % bands_ * rows_,
              channel = index % vectors_ * kLanes;
    return {band / bands_, top, std::min(top + rows_, height), channel, x_.size[3] - channel};
  }

  // Calls body(row, its window, a spare row of vectors) for each row of the result. With `most`,
  // the input is rounded to whole numbers up to that.
  template <int K, typename Body>
  UWK_INLINE void for_each_row(const Task task, float most, Body body) const {
    const i64 pitch = columns + K - 1, in_width = x_.size[2], across = x_.stride[2];
    Vec* const ring = reinterpret_cast<Vec*>(scratch((K + 1) * pitch * kLanes));
    std::fill_n(ring, (K + 1) * pitch, Vec{});
    for (i64 row = task.top; row < task.bottom + K - 1; ++row) {
      Vec* const to = ring + row % K * pitch + padding_;
      if (row < padding_ || row >= padding_ + x_.size[1]) {
        std::fill_n(to, in_width, Vec{});
      } else {
        const float* const from = x_.at(task.image, row - padding_) + task.channel;
        for (i64 i = 0; i < in_width; ++i) {
          const Vec value = load(from + i * across, task.lanes);
          __builtin_prefetch(from + i * across + kLanes, 0, 2);  // for the next task
          to[i] = most ? __builtin_convertvector(whole_numbers(value, most), Vec) : value;
        }
      }
      if (row < task.top + K - 1) continue;
      const Vec* window[K];
      for (int y = 0; y < K; ++y) window[y] = ring + (row + 1 + y) % K * pitch;
      body(row - (K - 1), window, ring + K * pitch);
    }
  }

  const i64 height, width, columns;  // of the result; columns are whole runs

 private:
  In x_;
  i64 size_, padding_, vectors_, bands_, rows_;
};

template <typename Body>
void with_size(i64 size, Body body) {
  size == 3   ? body.template operator()<3>()
  : size == 5 ? body.template operator()<5>()
  : size == 7 ? body.template operator()<7>()
              : body.template operator()<9>();
}

}  // namespace

// `x` is [N, H, W, C], and `weights` [K, K, C].
void depthwise_conv(In x, In weights, i64 padding, float most, const Currents currents) {
  const Bands bands(x, weights.size[0], padding);
  with_size(weights.size[0], [&]<int K>() {
    parallel_for(bands.count(), bands.grain(), [&](i64 begin, i64 end) {
      for (i64 index = begin; index < end; ++index) {
        const Bands::Task task = bands.task(index);
        Vec taps[K * K];
        for (int tap = 0; tap < K * K; ++tap)
          taps[tap] = load(weights.at(tap / K, tap % K) + task.channel, task.lanes);
        bands.for_each_row<K>(task, most, [&](i64 row, const Vec* const* window, Vec* sums) {
          filter::filter_row<K>(window, taps, bands.columns, sums);
          currents.put_row((task.image * bands.height + row) * bands.width, bands.width,
                           task.channel, sums);
        });
      }
    });
  });
}

// Adds into `partial`, [shares, K, K, C]. `grad` is [N, H, W, C].
void depthwise_conv_gradient(In x, In grad, i64 padding, View<float> partial) {
  const Bands bands(x, partial.size[1], padding);
  const i64 share = ceil_div(bands.count(), partial.size[0]);
  with_size(partial.size[1], [&]<int K>() {
    parallel_for(partial.size[0], 1, [&](i64 begin, i64 end) {
      for (i64 index = begin * share; index < std::min(end * share, bands.count()); ++index) {
        const Bands::Task task = bands.task(index);
        Vec sums[K * K] = {};
        bands.for_each_row<K>(task, 0, [&](i64 row, const Vec* const* window, Vec* grads) {
          const float* const from = grad.at(task.image, row) + task.channel;
          for (i64 i = 0; i < bands.width; ++i)
            grads[i] = load(from + i * grad.stride[2], task.lanes);
          filter::correlate_row<K>(window, grads, bands.columns, sums);
        });
        for (int tap = 0; tap < K * K; ++tap) {
          float* const to = partial.at(index / share, tap / K, tap % K) + task.channel;
          store(to, load(to, task.lanes) + sums[tap], task.lanes);
        }
      }
    });
  });
}

}  // namespace uwk::dense
