// A network's first layer: a dense convolution of few channels, whose currents fire at once.
#include "cpu/dense.h"
#include "cpu/neuron.h"
#include "cpu/patches.h"
#include "cpu/scratch.h"

namespace uwk::dense {

// Rows from `top` of an image in `x`, of shape [S, N, H, W, C], densely and with their padding.
void copy_padded(In x, i64 step, i64 image, i64 top, i64 rows, i64 pad, i64 pitch, float* to) {
  const i64 width = x.size[3], channels = x.size[4], across = x.stride[3];
  std::fill_n(to, rows * pitch, 0.f);
  for (i64 y = std::max<i64>(top, 0); y < std::min(top + rows, x.size[2]); ++y) {
    float* const row = to + (y - top) * pitch + pad * channels;
    if (across == channels && x.stride[4] == 1) {
      std::copy_n(x.at(step, image, y), width * channels, row);
      continue;
    }
    for (i64 c = 0; c < channels; ++c) {
      const float* const from = x.at(step, image, y, 0, c);
      for (i64 i = 0; i < width; ++i) row[i * channels + c] = from[i * across];
    }
  }
}

// `x` has one step or as many as `out`, which is contiguous: [T, N, H, W, words]. A row of a window
// is one tap of `weights`: [kh, out / 16, kw * C, 16]. `scale` and `shift` are [T, outputs].
void encode(In x, In weights, conv::GeometryValues geometry, In scale, In shift, RuleValues rule,
            In thresholds, View<float> carried, View<Word> out) {
  constexpr i64 kStrip = 8, kResult = kRows * kBand * kLanes;
  const auto g = conv::Geometry::from(geometry);
  const i64 steps = out.size[0], frames = x.size[0], height = out.size[2], width = out.size[3];
  const i64 outputs = 16 * weights.size[1], band = band_width(outputs);
  const i64 strips = ceil_div(height, kStrip), rows = (kStrip - 1) * g.stride_h + g.kernel_h;
  const i64 hop = g.stride_w * g.in_channels;
  const i64 pitch = (x.size[3] + 2 * g.pad_w) * g.in_channels + kRows * hop;

  parallel_for(out.size[1] * strips, 1, [&](i64 begin, i64 end) {
    const Firing firing{Neuron(rule), thresholds, carried};
    float* const sums = scratch(frames * (kResult + rows * pitch));
    float* const padded = sums + frames * kResult;
    std::vector<const float*> windows(g.kernel_h * kRows);
    for (i64 task = begin; task < end; ++task) {
      const i64 image = task / strips, top = task % strips * kStrip;
      const i64 count = std::min(kStrip, height - top);
      for (i64 s = 0; s < frames; ++s)
        copy_padded(x, s, image, top * g.stride_h - g.pad_h, rows, g.pad_w, pitch,
                    padded + s * rows * pitch);
      for (i64 t = 0; t < steps; ++t) std::fill_n(out.at(t, image, top), count * out.stride[2], 0);

      for (i64 y = 0; y < count; ++y)
        for (i64 left = 0; left < width; left += kRows)
          for (i64 channel = 0; channel < g.out_channels; channel += band) {
            const i64 vectors = ceil_div(std::min(band, g.out_channels - channel), kLanes);
            for (i64 s = 0; s < frames; ++s) {
              const float* corner = padded + (s * rows + y * g.stride_h) * pitch + left * hop;
              for (i64 ky = 0; ky < g.kernel_h; ++ky)
                for (int r = 0; r < kRows; ++r)
                  windows[ky * kRows + r] = corner + ky * pitch + r * hop;
              multiply(vectors,
                       {windows.data(), weights, 0, g.kernel_h, channel, sums + s * kResult});
            }

            const i64 pixels = std::min<i64>(kRows, width - left), bytes = 4 * out.size[4];
            for (i64 v = 0, c = channel; v < vectors; ++v, c += kLanes) {
              const i64 lanes = g.out_channels - c;
              const Word real = channel_mask(lanes, 0);
              Vec potentials[kRows];
              const Vec level = firing.level(c, lanes);
              const i64 first = (image * height + top + y) * width + left;
#pragma GCC unroll 6
              for (int r = 0; r < kRows; ++r)
                potentials[r] = firing.start(first + std::min<i64>(r, pixels - 1), c, lanes);
              for (i64 t = 0; t < steps; ++t) {
                const Vec factor = load(scale.at(t) + c, lanes),
                          offset = load(shift.at(t) + c, lanes);
                const float* const from = sums + (frames > 1 ? t : 0) * kResult + v * kLanes;
                auto* const to = reinterpret_cast<std::uint8_t*>(out.at(t, image, top + y, left));
#pragma GCC unroll 6
                for (int r = 0; r < kRows; ++r) {
                  const Vec current = load(from + r * kBand * kLanes) * factor + offset;
                  const Vec charged = firing.cell.fire(potentials[r], current, level);
                  if (r < pixels)
                    put_spikes(to + r * bytes, c, bits_at_least(charged, level) & real);
                }
              }
              if (!carried) continue;
#pragma GCC unroll 6
              for (int r = 0; r < kRows; ++r)
                if (r < pixels) firing.keep(first + r, c, lanes, potentials[r]);
            }
          }
    }
  });
}
UWK_KERNEL(encode);

}  // namespace uwk::dense
