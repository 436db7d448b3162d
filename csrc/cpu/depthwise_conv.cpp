// The depthwise convolution of floats, at stride 1, with a square filter of 3, 5, 7 or 9.
#include "cpu/core.h"
#include "cpu/filter_rows.h"
#include "cpu/scratch.h"

namespace uwk::dense {
namespace {

// A task's vectors of channels and its columns: few enough for its windows to stay in cache.
constexpr i64 kGroup = 64 / kLanes, kPartColumns = 40;

// A task is a group of channels in a tile of one image's result.
class Parts {
 public:
  // `x` is [N, H, W, C].
  Parts(In x, i64 size, i64 padding)
      : height(x.size[1] + 2 * padding - size + 1),
        width(x.size[2] + 2 * padding - size + 1),
        x_(x),
        size_(size),
        padding_(padding),
        groups_(ceil_div(x.size[3], kGroup * kLanes)),
        down_(ceil_div(height, 8 * size)),
        rows_(ceil_div(height, down_)),
        columns_(ceil_div(ceil_div(width, ceil_div(width, kPartColumns)), filter::kRun) *
                 filter::kRun),
        across_(ceil_div(width, columns_)) {}

  struct Task {
    i64 image, top, bottom, left, columns, channel, channels;

    int vectors() const { return ceil_div(channels, kLanes); }
    i64 whole_runs() const { return ceil_div(columns, filter::kRun) * filter::kRun; }
  };

  i64 count() const { return x_.size[0] * down_ * across_ * groups_; }
  i64 grain() const { return 2048 / (rows_ * columns_ * size_); }
  Task task(i64 index) const {
    const i64 tile = index / groups_, channel = index % groups_ * kGroup * kLanes;
    const i64 top = tile / across_ % down_ * rows_, left = tile % across_ * columns_;
    return {.image = tile / across_ / down_,
            .top = top,
            .bottom = std::min(top + rows_, height),
            .left = left,
            .columns = std::min(columns_, width - left),
            .channel = channel,
            .channels = std::min(kGroup * kLanes, x_.size[3] - channel)};
  }

  // A row of each vector's results, or of their gradients.
  struct Spare {
    Vec* data;
    i64 pitch;

    Vec* operator[](int v) const { return data + v * pitch; }
  };

  // For each row of the result, calls before(row, spare), filter(vector, its window, its spare row)
  // for each vector, and after(row, spare). With `most`, the input is rounded to up to that.
  template <int K, typename Before, typename Filter, typename After>
  UWK_INLINE void for_each_row(const Task task, float most, Before before, Filter filter,
                               After after) const {
    const i64 pitch = (columns_ + K - 1) | 1, across = x_.stride[2];
    const int vectors = task.vectors();
    // The last K rows of the input. What lies beside the image stays 0.
    Vec* const ring = reinterpret_cast<Vec*>(scratch((K + 1) * vectors * pitch * kLanes));
    std::fill_n(ring, (K + 1) * vectors * pitch, Vec{});
    const Spare spare{ring + K * vectors * pitch, pitch};
    const i64 left = task.left - padding_, first = std::max<i64>(-left, 0);
    const i64 end = std::min(task.columns + K - 1, x_.size[2] - left);
    for (i64 row = task.top; row < task.bottom + K - 1; ++row) {
      Vec* const to = ring + row % K * vectors * pitch;
      if (row < padding_ || row >= padding_ + x_.size[1]) {
        std::fill_n(to, vectors * pitch, Vec{});
      } else {
        const float* const from = x_.at(task.image, row - padding_) + task.channel;
        const i64 below = x_.stride[1];
        for (i64 i = first; i < end; ++i)
          for (int v = 0; v < vectors; ++v) {
            const float* const pixel = from + (left + i) * across + v * kLanes;
            __builtin_prefetch(pixel + below, 0, 2);
            const Vec value = load(pixel, task.channels - v * kLanes);
            to[v * pitch + i] =
                most ? __builtin_convertvector(whole_numbers(value, most), Vec) : value;
          }
      }
      if (row < task.top + K - 1) continue;
      before(row - (K - 1), spare);
      for (int v = 0; v < vectors; ++v) {
        const Vec* window[K];
        for (int y = 0; y < K; ++y) window[y] = ring + ((row + 1 + y) % K * vectors + v) * pitch;
        filter(v, window, spare[v]);
      }
      after(row - (K - 1), spare);
    }
  }

  const i64 height, width;  // of the result

 private:
  In x_;
  i64 size_, padding_, groups_, down_, rows_, columns_, across_;
};

template <typename Body>
void with_size(i64 size, Body body) {
  size == 3   ? body.template operator()<3>()
  : size == 5 ? body.template operator()<5>()
  : size == 7 ? body.template operator()<7>()
              : body.template operator()<9>();
}

constexpr auto kNothing = [](i64, Parts::Spare) {};

}  // namespace

// `x` is [N, H, W, C], and `weights` [K, K, C].
void depthwise_conv(In x, In weights, i64 padding, float most, const Currents currents) {
  const Parts parts(x, weights.size[0], padding);
  with_size(weights.size[0], [&]<int K>() {
    parallel_for(parts.count(), parts.grain(), [&](i64 begin, i64 end) {
      for (i64 index = begin; index < end; ++index) {
        const Parts::Task task = parts.task(index);
        Vec taps[kGroup][K * K];
        for (int v = 0; v < task.vectors(); ++v)
          for (int tap = 0; tap < K * K; ++tap)
            taps[v][tap] = load(weights.at(tap / K, tap % K) + task.channel + v * kLanes,
                                task.channels - v * kLanes);
        const auto filter = [&](int v, const Vec* const* window, Vec* sums) {
          filter::filter_row<K>(window, taps[v], task.whole_runs(), sums);
        };
        parts.for_each_row<K>(task, most, kNothing, filter, [&](i64 row, Parts::Spare sums) {
          const i64 pixel = (task.image * parts.height + row) * parts.width + task.left;
          for (int v = 0; v < task.vectors(); ++v)
            currents.put(pixel, task.columns, task.channel + v * kLanes,
                         [row = sums[v]](i64 i) { return row[i]; });
        });
      }
    });
  });
}

// Adds into `partial`, [shares, K, K, C]. `grad` is [N, H, W, C].
void depthwise_conv_gradient(In x, In grad, i64 padding, View<float> partial) {
  const Parts parts(x, partial.size[1], padding);
  const i64 share = ceil_div(parts.count(), partial.size[0]), across = grad.stride[2];
  with_size(partial.size[1], [&]<int K>() {
    parallel_for(partial.size[0], 1, [&](i64 begin, i64 end) {
      for (i64 index = begin * share; index < std::min(end * share, parts.count()); ++index) {
        const Parts::Task task = parts.task(index);
        Vec sums[kGroup][K * K] = {};
        const auto read = [&](i64 row, Parts::Spare grads) {
          const float* const from = grad.at(task.image, row, task.left) + task.channel;
          for (i64 i = 0; i < task.columns; ++i)
            for (int v = 0; v < task.vectors(); ++v)
              grads[v][i] = load(from + i * across + v * kLanes, task.channels - v * kLanes);
        };
        const auto correlate = [&](int v, const Vec* const* window, Vec* grads) {
          filter::correlate_row<K>(window, grads, task.whole_runs(), sums[v]);
        };
        parts.for_each_row<K>(task, 0, read, correlate, kNothing);
        for (int v = 0; v < task.vectors(); ++v)
          for (int tap = 0; tap < K * K; ++tap) {
            float* const to =
                partial.at(index / share, tap / K, tap % K) + task.channel + v * kLanes;
            const i64 lanes = task.channels - v * kLanes;
            store(to, load(to, lanes) + sums[v][tap], lanes);
          }
      }
    });
  });
}

bool has_depthwise_kernel(const conv::Geometry& g) {
  const i64 size = g.kernel_h;
  const bool is_square = g.kernel_w == size && size % 2 && 3 <= size && size <= 9;
  const bool is_plain = g.stride_h * g.stride_w * g.dilation_h * g.dilation_w == 1;
  return g.is_depthwise() && is_square && is_plain && g.pad_h == g.pad_w && g.pad_h < size;
}

}  // namespace uwk::dense
