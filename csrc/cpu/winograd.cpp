// Winograd's F(4x4, 3x3): a tile of 4x4 outputs from 36 products a channel pair, not 144.
// A task transforms some tiles, multiplies at each of the 36 points, and transforms back.
#include "cpu/dense.h"
#include "cpu/kernel.h"
#include "cpu/scratch.h"

namespace uwk::dense {

constexpr int kPoints = 36;

// The points are 0, a, -a, b, -b and infinity. With 1 and 2, errors would be three times as large.
constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;

// Six values that lie `step` apart, in place.
UWK_INLINE void to_points(Vec* d, int step) {
  const Vec d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step];
  const Vec even_a = fma(splat(-kBB), d2, d4), odd_a = fma(splat(-kBB), d1, d3);
  const Vec even_b = fma(splat(-kAA), d2, d4), odd_b = fma(splat(-kAA), d1, d3);
  d[0] = fma(splat(-kAA), fma(splat(-kBB), d0, d2), even_a);
  d[step] = fma(splat(kA), odd_a, even_a);
  d[2 * step] = fma(splat(-kA), odd_a, even_a);
  d[3 * step] = fma(splat(kB), odd_b, even_b);
  d[4 * step] = fma(splat(-kB), odd_b, even_b);
  d[5 * step] = fma(splat(-kAA), odd_a, fma(splat(-kBB), d3, d[5 * step]));
}

// Six points become the four outputs in their first places.
UWK_INLINE void from_points(Vec* m, int step) {
  const Vec even_a = m[step] + m[2 * step], odd_a = m[step] - m[2 * step];
  const Vec even_b = m[3 * step] + m[4 * step], odd_b = m[3 * step] - m[4 * step];
  m[0] += even_a + even_b;
  m[step] = fma(splat(kB), odd_b, kA * odd_a);
  m[2 * step] = fma(splat(kBB), even_b, kAA * even_a);
  m[3 * step] = fma(splat(kBB * kB), odd_b, fma(splat(kAA * kA), odd_a, m[5 * step]));
}

// The transpose of `from_points`: four gradients in the first places become those of six points.
UWK_INLINE void gradient_to_points(Vec* m, int step) {
  const Vec y0 = m[0], y1 = m[step], y2 = m[2 * step], y3 = m[3 * step];
  const Vec even_a = fma(splat(kAA), y2, y0), odd_a = kA * fma(splat(kAA), y3, y1);
  const Vec even_b = fma(splat(kBB), y2, y0), odd_b = kB * fma(splat(kBB), y3, y1);
  m[step] = even_a + odd_a, m[2 * step] = even_a - odd_a;
  m[3 * step] = even_b + odd_b, m[4 * step] = even_b - odd_b;
  m[5 * step] = y3;
}

struct Tile {
  i64 image, top, left;
};

// The tiles of maps [N, H, W, C], numbered along the rows.
struct Tiling {
  i64 down, across, count;

  explicit Tiling(In x)
      : down(ceil_div(x.size[1], 4)),
        across(ceil_div(x.size[2], 4)),
        count(x.size[0] * down * across) {}

  Tile operator[](i64 i) const {
    return {i / across / down, i / across % down * 4, i % across * 4};
  }
};

void transform_input(In x, Tile tile, float* to, i64 point_stride) {
  const float* pixels[kPoints];
  for (int i = 0; i < kPoints; ++i) {
    const i64 row = tile.top - 1 + i / 6, column = tile.left - 1 + i % 6;
    const bool inside = 0 <= row && row < x.size[1] && 0 <= column && column < x.size[2];
    pixels[i] = inside ? x.at(tile.image, row, column) : nullptr;
  }
  for (i64 c = 0, channels = x.size[3]; c < channels; c += kLanes) {
    Vec d[kPoints];
#pragma GCC unroll 6
    for (int row = 0; row < kPoints; row += 6) {
      for (int i = row; i < row + 6; ++i) d[i] = pixels[i] ? load(pixels[i] + c) : Vec{};
      to_points(d + row, 1);
    }
#pragma GCC unroll 6
    for (int column = 0; column < 6; ++column) {
      to_points(d + column, 6);
      for (int i = column; i < kPoints; i += 6) store(to + i * point_stride + c, d[i]);
    }
  }
}

// One vector of channels, from `channel` on.
void transform_output(const float* from, i64 point_stride, Vec bias, bool activate, Tile tile,
                      i64 channel, View<float> out) {
  Vec m[kPoints];
#pragma GCC unroll 6
  for (int column = 0; column < 6; ++column) {
    for (int i = column; i < kPoints; i += 6) m[i] = load(from + i * point_stride);
    from_points(m + column, 6);
  }
  const i64 rows = std::min<i64>(4, out.size[1] - tile.top), pitch = out.size[3];
  const i64 columns = std::min<i64>(4, out.size[2] - tile.left);
  for (i64 row = 0; row < rows; ++row) {
    from_points(m + 6 * row, 1);
    float* to = out.at(tile.image, tile.top + row, tile.left) + channel;
    for (i64 column = 0; column < columns; ++column) {
      const Vec value = m[6 * row + column] + bias;
      store(to + column * pitch, activate ? silu(value) : value);
    }
  }
}

// `x` and `out` are [N, H, W, C], with multiples of 16 channels. `out` is contiguous.
void winograd_conv(In x, In weights, In bias, bool activate, View<float> out) {
  const i64 inputs = x.size[3], outputs = out.size[3];
  const Tiling tiling(x);
  const i64 tiles = tiling.count, groups = ceil_div(tiles, kRows);
  const i64 tasks = std::min(groups, 2 * ceil_div(groups, 8)),
            most = kRows * ceil_div(groups, tasks);
  const i64 band = band_width(outputs);
  // The extra line keeps the 36 points out of each other's cache sets.
  const i64 in_stride = most * inputs + 16, out_stride = most * kBand * kLanes + 16;

  prefer_huge_pages(out);
  // In fixed shares, so that a thread finds the rows in its cache that it wrote in the last layer.
  parallel_for(tasks, 1, [&](i64 begin, i64 end) {
    float* const points = scratch(kPoints * (in_stride + out_stride));
    float* const products = points + kPoints * in_stride;
    for (i64 task = begin; task < end; ++task) {
      const i64 first = task * groups / tasks * kRows;
      const i64 count = std::min((task + 1) * groups / tasks * kRows, tiles) - first;
      for (i64 i = 0; i < count; ++i)
        transform_input(x, tiling[first + i], points + i * inputs, in_stride);
      for (i64 channel = 0; channel < outputs; channel += band) {
        const i64 vectors = std::min(band, outputs - channel) / kLanes;
        for (int point = 0; point < kPoints; ++point)
          for (i64 i = 0; i < count; i += kRows) {
            const float* rows[kRows];
            for (int r = 0; r < kRows; ++r) rows[r] = points + point * in_stride + (i + r) * inputs;
            float* const result = products + point * out_stride + i * kBand * kLanes;
            multiply(vectors, {rows, weights, point, 1, channel, result});
          }
        for (i64 i = 0; i < count; ++i) {
          const Tile tile = tiling[first + i];
          for (i64 v = 0, c = channel; v < vectors; ++v, c += kLanes)
            transform_output(products + (i * kBand + v) * kLanes, out_stride,
                             bias ? load(bias.data + c) : Vec{}, activate, tile, c, out);
        }
      }
    }
  });
}
UWK_KERNEL(winograd_conv);

void transform_gradient(In grad, Tile tile, float* to, i64 point_stride) {
  const i64 rows = std::min<i64>(4, grad.size[1] - tile.top);
  const i64 columns = std::min<i64>(4, grad.size[2] - tile.left), pitch = grad.stride[2];
  for (i64 c = 0, channels = grad.size[3]; c < channels; c += kLanes) {
    Vec m[kPoints];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) {
      const float* from = row < rows ? grad.at(tile.image, tile.top + row, tile.left) + c : nullptr;
      for (int i = 0; i < 4; ++i)
        m[6 * row + i] = from && i < columns ? load(from + i * pitch) : Vec{};
      gradient_to_points(m + 6 * row, 1);
    }
#pragma GCC unroll 6
    for (int column = 0; column < 6; ++column) {
      gradient_to_points(m + column, 6);
      for (int i = column; i < kPoints; i += 6) store(to + i * point_stride + c, m[i]);
    }
  }
}

// Adds to `sums` [inputs, outputs] the products of `x` [count, inputs] and `grad` [count, outputs].
void add_outer_products(const float* x, const float* grad, i64 count, i64 inputs, i64 outputs,
                        float* sums) {
  constexpr int kInputs = kLanes == 16 ? 16 : kLanes / 2, kVectors = 16 / kLanes;
  for (i64 input = 0; input < inputs; input += kInputs)
    for (i64 output = 0; output < outputs; output += 16) {
      const auto place = [&](int i) {
        return sums + (input + i / kVectors) * outputs + output + i % kVectors * kLanes;
      };
      Vec totals[kInputs * kVectors] = {};
      for (i64 k = 0; k < count; ++k) {
#pragma GCC unroll 16
        for (int i = 0; i < kInputs * kVectors; ++i)
          totals[i] = fma(splat(x[k * inputs + input + i / kVectors]),
                          load(grad + k * outputs + output + i % kVectors * kLanes), totals[i]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kInputs * kVectors; ++i) store(place(i), load(place(i)) + totals[i]);
    }
}

// The gradient of the weights at the 36 points, in parts that threads share. `sums` is
// [parts, 36, inputs, outputs], and starts from zeros.
void winograd_weight_gradient(In x, In grad, View<float> sums) {
  const i64 inputs = x.size[3], outputs = grad.size[3], parts = sums.size[0];
  constexpr i64 kTiles = 32;  // at a time
  const i64 in_stride = kTiles * inputs + 16, out_stride = kTiles * outputs + 16;
  const Tiling tiling(x);
  parallel_for(parts, 1, [&](i64 begin, i64 end) {
    float* const points = scratch(kPoints * (in_stride + out_stride));
    float* const grads = points + kPoints * in_stride;
    for (i64 part = begin; part < end; ++part) {
      const i64 last = (part + 1) * tiling.count / parts;
      for (i64 first = part * tiling.count / parts; first < last; first += kTiles) {
        const i64 count = std::min(kTiles, last - first);
        for (i64 i = 0; i < count; ++i) {
          transform_input(x, tiling[first + i], points + i * inputs, in_stride);
          transform_gradient(grad, tiling[first + i], grads + i * outputs, out_stride);
        }
        for (int point = 0; point < kPoints; ++point)
          add_outer_products(points + point * in_stride, grads + point * out_stride, count, inputs,
                             outputs, sums.at(part, point));
      }
    }
  });
}
UWK_KERNEL(winograd_weight_gradient);

}  // namespace uwk::dense
