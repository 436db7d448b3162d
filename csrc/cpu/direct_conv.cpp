// A dense convolution with its bias and SiLU, on weights that were arranged once.
#include "cpu/dense.h"
#include "cpu/kernel.h"

namespace uwk::dense {

// `x` and `out` are [N, H, W, C]; `out` is contiguous. The padding is size / 2.
void direct_conv(In x, In weights, In bias, i64 size, i64 stride, bool activate, View<float> out) {
  constexpr i64 kBlock = 16 * kRows;  // pixels that use a band of weights while it is in cache
  const i64 height = out.size[1], width = out.size[2], outputs = out.size[3];
  const i64 pixels = out.size[0] * height * width, taps = size * size, band = band_width(outputs);
  const std::vector<float> zeros(x.size[3]);

  prefer_huge_pages(out);
  parallel_for(pixels, 65536 / weights.numel(), [&](i64 begin, i64 end) {
    std::vector<const float*> rows(kBlock * taps, zeros.data());
    const i64 in_height = x.size[1], in_width = x.size[2], down = x.stride[1], across = x.stride[2];
    i64 image = begin / width / height, row = begin / width % height, column = begin % width;
    for (i64 first = begin; first < end; first += kBlock) {
      const i64 count = std::min(kBlock, end - first);
      for (i64 p = 0; p < count; ++p) {
        const float** to = &rows[p / kRows * taps * kRows + p % kRows];
        const float* const map = x.at(image);
        const i64 top = row * stride - size / 2, left = column * stride - size / 2;
        for (i64 i = top; i < top + size; ++i)
          for (i64 j = left; j < left + size; ++j, to += kRows) {
            const bool inside = 0 <= i && i < in_height && 0 <= j && j < in_width;
            *to = inside ? map + i * down + j * across : zeros.data();
          }
        if (++column == width) column = 0, ++row;
        if (row == height) row = 0, ++image;
      }

      for (i64 channel = 0; channel < outputs; channel += band) {
        const i64 vectors = std::min(band, outputs - channel) / kLanes;
        for (i64 p = 0; p < count; p += kRows) {
          alignas(Vec) float sums[kRows * kBand * kLanes];
          multiply(vectors, {&rows[p * taps], weights, 0, taps, channel, sums});
          float* const to = out.data + (first + p) * outputs + channel;
          for (i64 v = 0; v < vectors; ++v) {
            const Vec offset = bias ? load(bias.data + channel + v * kLanes) : Vec{};
            for (i64 r = 0; r < std::min<i64>(kRows, count - p); ++r) {
              const Vec value = load(sums + (r * kBand + v) * kLanes) + offset;
              store(to + r * outputs + v * kLanes, activate ? silu(value) : value);
            }
          }
        }
      }
    }
  });
}
UWK_KERNEL(direct_conv);

}  // namespace uwk::dense
