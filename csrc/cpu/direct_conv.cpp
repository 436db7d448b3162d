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

// The same with any epilogue, and any number of outputs.
void float_conv(In x, In weights, conv::GeometryValues geometry, const Currents currents) {
  convolve_directly<kFloats>(
      x, weights, conv::Geometry::from(geometry),
      [=](i64 pixel, i64 channel, Vec sums) { currents.step_of(pixel).put(pixel, channel, sums); });
}

// Each float of `x` holds four channels' bytes, and each of `weights` four int8 weights.
void byte_conv(In x, In weights, conv::GeometryValues geometry, const Currents currents) {
  convolve_directly<kBytes>(
      x, weights, conv::Geometry::from(geometry), [=](i64 pixel, i64 channel, Vec sums) {
        currents.step_of(pixel).put(pixel, channel, __builtin_convertvector(IntVec(sums), Vec));
      });
}

}  // namespace uwk::dense
