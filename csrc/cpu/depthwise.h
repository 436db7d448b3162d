// A convolution in which each channel has its own filter. A tap's bits then mask a vector of
// weights, so there is nothing to select and nothing to gather.
#pragma once

#include "cpu/patches.h"
#include "cpu/simd.h"

namespace uwk::conv {

// A vector of channels, along one row of the input. Outside the image its bits are 0.
struct RowOfBits {
  const std::uint8_t* first;
  u64 width;  // 0 for a row above or below the image
  i64 pitch;
  int shift;

  UWK_INLINE Word operator[](i64 x) const {
    if (u64(x) >= width) return 0;
    std::conditional_t<kLanes == 16, std::uint16_t, std::uint8_t> part;
    std::memcpy(&part, first + x * pitch, sizeof part);
    return kLanes < 8 ? part >> shift : part;
  }
};

// Output pixels in one row, at one step.
struct Stretch {
  const std::uint8_t* image;  // the input's bits
  i64 height, width, pitch;
  i64 top, left, length;  // where the first window starts

  // The row that lies so far below the windows' top.
  UWK_INLINE RowOfBits row(i64 below, u64 channel) const {
    if (u64(top + below) >= u64(height)) return {};
    return {image + (top + below) * width * pitch + channel / 8, u64(width), pitch,
            int(channel % 8)};
  }
};

// Calls body(pixels before it, stretch). Pixels count on through the images and the steps.
template <typename Body>
UWK_INLINE void for_each_stretch(View<const Word> words, const Geometry& g, i64 first, i64 count,
                                 Body body) {
  const i64 height = words.size[2], width = words.size[3], pitch = 4 * words.size[4];
  const i64 out_h = g.out_h(height), out_w = g.out_w(width);
  for (i64 p = 0, length; p < count; p += length) {
    const i64 line = (first + p) / out_w, x = (first + p) % out_w;
    const auto* image =
        reinterpret_cast<const std::uint8_t*>(words.data) + line / out_h * height * width * pitch;
    length = std::min(out_w - x, count - p);
    body(p, Stretch{image, height, width, pitch, line % out_h * g.stride_h - g.pad_h,
                    x * g.stride_w - g.pad_w, length});
  }
}

// Calls see(tap, a function from a pixel of the stretch to its bits at that tap).
template <typename See>
UWK_INLINE void for_each_tap(const Stretch s, const Geometry& g, i64 channel, See see) {
  for (i64 tap = 0, stride = g.stride_w; tap < g.taps(); ++tap) {
    const RowOfBits row = s.row(tap / g.kernel_w * g.dilation_h, channel);
    const i64 x = s.left + tap % g.kernel_w * g.dilation_w;
    see(tap, [=](i64 p) { return row[x + p * stride]; });
  }
}

// The usual case: each column of bits is read once, and serves three windows.
inline bool slides(const Geometry& g) {
  return g.kernel_h == 3 && g.kernel_w == 3 && g.stride_w == 1 && g.dilation_w == 1;
}

// A vector of channels. Rows of `weights`, one for each tap, and of `sums` lie so far apart.
inline void sum_depthwise(const Stretch s, const Geometry& g, i64 channel, const float* weights,
                          i64 weights_apart, float* sums, i64 sums_apart) {
  if (!slides(g))
    return for_each_tap(s, g, channel, [=](i64 tap, auto bits) {
      const Vec weight = load(weights + tap * weights_apart);
      for (i64 p = 0; p < s.length; ++p) {
        float* const sum = sums + p * sums_apart;
        store(sum, add_where(bits(p), tap ? load(sum) : Vec{}, weight));
      }
    });
  Vec filter[3][3], windows[3] = {};
  for (int tap = 0; tap < 9; ++tap) filter[tap / 3][tap % 3] = load(weights + tap * weights_apart);
  const i64 down = g.dilation_h;
  const RowOfBits input[] = {s.row(0, channel), s.row(down, channel), s.row(2 * down, channel)};
  for (i64 x = 0; x < s.length + 2; ++x) {
    windows[2] = windows[1], windows[1] = windows[0], windows[0] = Vec{};
#pragma GCC unroll 3
    for (int ky = 0; ky < 3; ++ky) {
      const Word bits = input[ky][s.left + x];
      for (int kx = 0; kx < 3; ++kx) windows[kx] = add_where(bits, windows[kx], filter[ky][kx]);
    }
    if (x >= 2) store(sums + (x - 2) * sums_apart, windows[2]);
  }
}

// Its gradient: adds to each tap's sum the rows of `grad`, of all channels, at which it saw a
// spike.
inline void add_depthwise_gradient(const Stretch s, const Geometry& g, i64 channel,
                                   const float* grad, float* sums, i64 sums_apart) {
  const auto row = [=, channels = g.out_channels](i64 p) {
    return load(grad + p * channels + channel, channels - channel);
  };
  const auto add = [=](i64 tap, Vec sum) {
    store(sums + tap * sums_apart, load(sums + tap * sums_apart) + sum);
  };
  if (!slides(g))
    return for_each_tap(s, g, channel, [=](i64 tap, auto bits) {
      Vec sum{};
      for (i64 p = 0; p < s.length; ++p) sum = add_where(bits(p), sum, row(p));
      add(tap, sum);
    });
  Vec taps[3][3] = {}, rows[3] = {};
  const i64 down = g.dilation_h;
  const RowOfBits input[] = {s.row(0, channel), s.row(down, channel), s.row(2 * down, channel)};
  for (i64 x = 0; x < s.length + 2; ++x) {
    rows[2] = rows[1], rows[1] = rows[0], rows[0] = x < s.length ? row(x) : Vec{};
#pragma GCC unroll 3
    for (int ky = 0; ky < 3; ++ky) {
      const Word bits = input[ky][s.left + x];
      for (int kx = 0; kx < 3; ++kx) taps[ky][kx] = add_where(bits, taps[ky][kx], rows[kx]);
    }
  }
#pragma GCC unroll 9
  for (int tap = 0; tap < 9; ++tap) add(tap, taps[tap / 3][tap % 3]);
}

}  // namespace uwk::conv
