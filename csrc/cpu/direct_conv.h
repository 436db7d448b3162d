// A dense convolution of one group, on floats or on bytes.
#pragma once

#include "cpu/dense.h"
#include "cpu/patches.h"

namespace uwk::dense {

// One vector of channels, for up to kRows pixels in a row. Pixels count on through the images.
struct SumsColumn {
  i64 first_pixel, pixels, channel;
  const float* sums;

  UWK_INLINE Vec operator[](i64 pixel) const { return load(sums + pixel * kBand * kLanes); }
};

// `x` is [N, H, W, C]; `weights` and `run` are as `Product` has them. Calls finish(column) all over
// the result.
template <Operands kOperands, typename Finish>
void convolve_directly(In x, In weights, const conv::Geometry g, i64 run, Finish finish) {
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
    const i64 between_images = x.stride[0];
    // A window that starts before these lies wholly in the image, and needs no test for each tap.
    const i64 end_top = in_height - (g.kernel_h - 1) * g.dilation_h;
    const i64 end_left = in_width - (g.kernel_w - 1) * g.dilation_w;
    thread_local std::vector<i64> from_corner;
    from_corner.clear();
    for (i64 ky = 0; ky < g.kernel_h; ++ky)
      for (i64 kx = 0; kx < g.kernel_w; ++kx)
        from_corner.push_back(ky * g.dilation_h * down + kx * g.dilation_w * across);
    const i64* const distances = from_corner.data();
    i64 image = begin / width / height, row = begin / width % height, column = begin % width;
    for (i64 first = begin; first < end; first += kBlock) {
      const i64 count = std::min(kBlock, end - first);
      for (i64 p = 0; p < count; ++p) {
        const float** to = &rows[p / kRows * taps * kRows + p % kRows];
        const i64 top = row * g.stride_h - g.pad_h, left = column * g.stride_w - g.pad_w;
        const float* const map = x.data + image * between_images;
        const i64 corner = top * down + left * across;
        if (0 <= top && top < end_top && 0 <= left && left < end_left) {
          for (i64 tap = 0; tap < taps; ++tap) to[tap * kRows] = map + (corner + distances[tap]);
        } else {
          for (i64 ky = 0, i = top; ky < g.kernel_h; ++ky, i += g.dilation_h)
            for (i64 kx = 0, j = left; kx < g.kernel_w; ++kx, j += g.dilation_w, to += kRows) {
              const bool inside = 0 <= i && i < in_height && 0 <= j && j < in_width;
              *to = inside ? map + i * down + j * across : outside;
            }
        }
        if (++column == width) column = 0, ++row;
        if (row == height) row = 0, ++image;
      }

      for (i64 channel = 0; channel < outputs; channel += band) {
        const i64 vectors = std::min(band, outputs - channel) / kLanes;
        for (i64 p = 0; p < count; p += kRows) {
          alignas(Vec) float sums[kRows * kBand * kLanes];
          multiply<kOperands>(vectors, {&rows[p * taps], weights, 0, taps, channel, sums, {}, run});
          for (i64 v = 0; v < vectors; ++v)
            finish(SumsColumn{first + p, std::min<i64>(kRows, count - p), channel + v * kLanes,
                              sums + v * kLanes});
        }
      }
    }
  });
}

}  // namespace uwk::dense
