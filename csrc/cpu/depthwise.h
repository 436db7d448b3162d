// A convolution in which each channel has its own filter. A tap's bits then mask a vector of
// weights, so there is nothing to select and nothing to gather.
#pragma once

#include "cpu/patches.h"
#include "cpu/simd.h"

namespace uwk::conv {

// Walks the windows of output pixels, which count on through the images and the steps.
class Windows {
 public:
  Windows(View<const Word> words, const Geometry& shape, i64 pixel)
      : g_(shape),
        height_(words.size[2]),
        width_(words.size[3]),
        pitch_(4 * words.size[4]),
        out_h_(shape.out_h(height_)),
        out_w_(shape.out_w(width_)),
        y_(pixel / out_w_ % out_h_),
        x_(pixel % out_w_),
        image_(reinterpret_cast<const std::uint8_t*>(words.data) +
               pixel / out_w_ / out_h_ * height_ * width_ * pitch_) {}

  // Calls see(tap, the input pixel's bits) for each tap inside the image, and moves on.
  template <typename See>
  UWK_INLINE void next(See see) {
    const i64 top = y_ * g_.stride_h - g_.pad_h, left = x_ * g_.stride_w - g_.pad_w;
    for (i64 ky = 0, y = top; ky < g_.kernel_h; ++ky, y += g_.dilation_h) {
      if (u64(y) >= u64(height_)) continue;
      const std::uint8_t* row = image_ + y * width_ * pitch_;
      for (i64 kx = 0, x = left; kx < g_.kernel_w; ++kx, x += g_.dilation_w)
        if (u64(x) < u64(width_)) see(ky * g_.kernel_w + kx, row + x * pitch_);
    }
    if (++x_ < out_w_) return;
    x_ = 0;
    if (++y_ < out_h_) return;
    y_ = 0;
    image_ += height_ * width_ * pitch_;
  }

 private:
  const Geometry g_;
  const i64 height_, width_, pitch_, out_h_, out_w_;
  i64 y_, x_;
  const std::uint8_t* image_;
};

// Those of vector v, in the lowest places.
UWK_INLINE Word vector_bits(const std::uint8_t* bits, int v) {
  std::conditional_t<kLanes == 16, std::uint16_t, std::uint8_t> part;
  std::memcpy(&part, bits + v * kLanes / 8, sizeof part);
  return part >> v * kLanes % 8;
}

// `weights` is [taps, stride] and `sums` is [pixels, kVectors], for the channels from `channel`.
template <int kVectors>
void sum_depthwise(Windows windows, i64 pixels, i64 channel, const float* weights, i64 stride,
                   float* sums) {
  for (i64 p = 0; p < pixels; ++p) {
    Vec sum[kVectors] = {};
    windows.next([&](i64 tap, const std::uint8_t* bits) {
      const float* row = weights + tap * stride + channel;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v)
        sum[v] = add_where(vector_bits(bits + channel / 8, v), sum[v], load(row + v * kLanes));
    });
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) store(sums + (p * kVectors + v) * kLanes, sum[v]);
  }
}

}  // namespace uwk::conv
