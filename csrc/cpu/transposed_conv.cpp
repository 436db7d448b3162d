// The gradient of a convolution's input. It is dense, whatever fired.
#include "cpu/dense.h"
#include "cpu/kernel.h"
#include "cpu/patches.h"

namespace uwk::dense {

// From [out, in, kh, kw] to [taps, in / 16, out, 16].
void arrange_transposed(In weight, View<float> arranged) {
  const i64 outputs = weight.size[0], inputs = weight.size[1], taps = arranged.size[0];
  prefer_huge_pages(arranged);
  parallel_for(arranged.size[1], 1024 / (outputs * taps), [&](i64 begin, i64 end) {
    for (i64 band = begin; band < end; ++band)
      for (i64 output = 0; output < outputs; ++output) {
        const float* const from = weight.at(output, 16 * band);
        const i64 real = std::min<i64>(16, inputs - 16 * band);
        for (i64 tap = 0; tap < taps; ++tap) {
          float* const to = arranged.at(tap, band, output);
          for (i64 i = 0; i < 16; ++i) to[i] = i < real ? from[i * taps + tap] : 0.f;
        }
      }
  });
}
UWK_KERNEL(arrange_transposed);

// Input pixels whose row and column leave these remainders by the strides meet the same taps.
struct Phase {
  i64 top, left, rows, columns;
  std::vector<i64> taps, down, across;  // and where each tap's output lies

  Phase(const conv::Geometry& g, i64 index, i64 height, i64 width)
      : top(index / g.stride_w),
        left(index % g.stride_w),
        rows(ceil_div(height - top, g.stride_h)),
        columns(ceil_div(width - left, g.stride_w)) {
    for (i64 tap = 0; tap < g.taps(); ++tap) {
      const i64 y = top + g.pad_h - tap / g.kernel_w * g.dilation_h;
      const i64 x = left + g.pad_w - tap % g.kernel_w * g.dilation_w;
      if (y % g.stride_h || x % g.stride_w) continue;
      taps.push_back(tap);
      down.push_back(y / g.stride_h);
      across.push_back(x / g.stride_w);
    }
  }
};

// `grad` and `out` are [N, H, W, C], and `out` is contiguous. There is one group.
void transposed_conv(In grad, In weights, conv::GeometryValues geometry, View<float> out) {
  constexpr i64 kBlock = 16 * kRows;
  const auto g = conv::Geometry::from(geometry);
  const i64 inputs = g.in_channels, band = band_width(16 * weights.size[1]);
  const std::vector<float> zeros(g.out_channels);
  std::vector<Phase> phases;
  for (i64 i = 0; i < g.stride_h * g.stride_w; ++i)
    phases.emplace_back(g, i, out.size[1], out.size[2]);
  const i64 most = out.size[0] * phases[0].rows * phases[0].columns;

  prefer_huge_pages(out);
  parallel_for(most, 65536 / weights.numel(), [&](i64 begin, i64 end) {
    std::vector<const float*> rows(kBlock * g.taps(), zeros.data());
    for (i64 first = begin; first < end; first += kBlock)
      for (const Phase& phase : phases) {
        const i64 area = phase.rows * phase.columns, taps = phase.taps.size();
        const i64 count = std::min({first + kBlock, end, out.size[0] * area}) - first;
        float* targets[kBlock];
        if (count <= 0) continue;
        i64 image = first / area, y = first % area / phase.columns, x = first % phase.columns;
        for (i64 p = 0; p < count; ++p) {
          targets[p] = out.at(image, phase.top + y * g.stride_h, phase.left + x * g.stride_w);
          for (i64 tap = 0; tap < taps; ++tap) {
            const i64 i = y + phase.down[tap], j = x + phase.across[tap];
            const bool inside = 0 <= i && i < grad.size[1] && 0 <= j && j < grad.size[2];
            rows[(p / kRows * taps + tap) * kRows + p % kRows] =
                inside ? grad.at(image, i, j) : zeros.data();
          }
          if (++x == phase.columns) x = 0, ++y;
          if (y == phase.rows) y = 0, ++image;
        }
        for (i64 channel = 0; channel < inputs; channel += band) {
          const i64 vectors = ceil_div(std::min(band, inputs - channel), kLanes);
          for (i64 p = 0; p < count; p += kRows) {
            alignas(Vec) float sums[kRows * kBand * kLanes];
            multiply(vectors,
                     {&rows[p * taps], weights, 0, taps, channel, sums, phase.taps.data()});
            for (i64 r = 0; r < std::min<i64>(kRows, count - p); ++r)
              for (i64 v = 0, c = channel; v < vectors; ++v, c += kLanes)
                store(targets[p + r] + c, load(sums + (r * kBand + v) * kLanes), inputs - c);
          }
        }
      }
  });
}
UWK_KERNEL(transposed_conv);

}  // namespace uwk::dense
