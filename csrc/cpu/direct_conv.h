// A dense convolution of one group, on floats or on bytes.
#pragma once

#include "cpu/dense.h"
#include "cpu/patches.h"

namespace uwk::dense {

// `x` is [N, H, W, C], and `weights` as `Product` has them. Calls finish(pixel, channel, sums) for
// each vector of the result, where pixels count on through the images.
template <Operands kOperands, typename Finish>
void convolve_directly(In x, In weights, const conv::Geometry g, Finish finish) {
  constexpr i64 kBlock = 16 * kRows;  // pixels that use a band of weights while it is in cache
  const i64 height = g.out_h(x.size[1]), width = g.out_w(x.size[2]), taps = g.taps();
  const i64 outputs = ceil_div(g.out_channels, kLanes) * kLanes, band = band_width(outputs);
  const i64 pixels = x.size[0] * height * width;

  parallel_for(pixels, 65536 / weights.numel(), [&](i64 begin, i64 end) {
    thread_local std::vector<float> zeros;
    thread_local std::vector<const float*> pointers;
    zeros.resize(std::max<i64>(zeros.size(), x.size[3]));
    pointers.assign(kBlock * taps, zeros.data());
    const float** const rows = pointers.data();
    const float* const outside = zeros.data();
    const i64 in_height = x.size[1], in_width = x.size[2], down = x.stride[1], across = x.stride[2];
    i64 image = begin / width / height, row = begin / width % height, column = begin % width;
    for (i64 first = begin; first < end; first += kBlock) {
      const i64 count = std::min(kBlock, end - first);
      for (i64 p = 0; p < count; ++p) {
        const float** to = &rows[p / kRows * taps * kRows + p % kRows];
        const float* const map = x.at(image);
        for (i64 ky = 0, i = row * g.stride_h - g.pad_h; ky < g.kernel_h; ++ky, i += g.dilation_h)
          for (i64 kx = 0, j = column * g.stride_w - g.pad_w; kx < g.kernel_w;
               ++kx, j += g.dilation_w, to += kRows) {
            const bool inside = 0 <= i && i < in_height && 0 <= j && j < in_width;
            *to = inside ? map + i * down + j * across : outside;
          }
        if (++column == width) column = 0, ++row;
        if (row == height) row = 0, ++image;
      }

      for (i64 channel = 0; channel < outputs; channel += band) {
        const i64 vectors = std::min(band, outputs - channel) / kLanes;
        for (i64 p = 0; p < count; p += kRows) {
          alignas(Vec) float sums[kRows * kBand * kLanes];
          multiply<kOperands>(vectors, {&rows[p * taps], weights, 0, taps, channel, sums});
          for (i64 r = 0; r < std::min<i64>(kRows, count - p); ++r)
            for (i64 v = 0; v < vectors; ++v)
              finish(first + p + r, channel + v * kLanes, load(sums + (r * kBand + v) * kLanes));
        }
      }
    }
  });
}

}  // namespace uwk::dense
