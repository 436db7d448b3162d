// The dense convolutions of one group, on weights that were arranged once.
#include "cpu/direct_conv.h"

#include "cpu/core.h"

namespace uwk::dense {

// With its bias and perhaps SiLU. `x` and `out` are [N, H, W, C]; `out` is contiguous.
void direct_conv(In x, In weights, In bias, conv::GeometryValues geometry, bool activate,
                 View<float> out) {
  const i64 outputs = out.size[3];
  prefer_huge_pages(out);
  convolve_directly<kFloats>(
      x, weights, conv::Geometry::from(geometry), [=](i64 pixel, i64 channel, Vec sums) {
        if (bias) sums += load(bias.data + channel);
        store(out.data + pixel * outputs + channel, activate ? silu(sums) : sums);
      });
}

// Writes round(clamp(x, 0, most)) as bytes, of which each row of `out` has a multiple of four.
// Both are dense, with a row for each pixel.
void round_to_bytes(In x, float most, View<float> out) {
  const i64 channels = x.size[1], pitch = 4 * out.size[1];
  parallel_for(x.size[0], 16384 / channels, [&](i64 begin, i64 end) {
    for (i64 pixel = begin; pixel < end; ++pixel) {
      auto* const to = reinterpret_cast<std::uint8_t*>(out.at(pixel));
      for (i64 c = 0; c < channels; c += kLanes)
        store_low_bytes(to + c, whole_numbers(load(x.at(pixel) + c, channels - c), most),
                        pitch - c);
    }
  });
}

// Each float of `x` holds four channels' bytes, and each of `weights` four int8 weights.
void byte_conv(In x, In weights, conv::GeometryValues geometry, const Currents currents) {
  convolve_directly<kBytes>(
      x, weights, conv::Geometry::from(geometry), [=](i64 pixel, i64 channel, Vec sums) {
        currents.step_of(pixel).put(pixel, channel, __builtin_convertvector(IntVec(sums), Vec));
      });
}

}  // namespace uwk::dense
