// The dense convolutions of one group, on weights that were arranged once.
#include "cpu/direct_conv.h"

#include "cpu/core.h"

namespace uwk::dense {

// With its bias and perhaps SiLU. `x` and `out` are [N, H, W, C]; `out` is contiguous.
void direct_conv(In x, In weights, In bias, conv::GeometryValues geometry, bool activate,
                 View<float> out) {
  const i64 outputs = out.size[3];
  prefer_huge_pages(out);
  const auto finish = [=](const SumsColumn column) {
    const Vec shift = bias ? load(bias.data + column.channel) : Vec{};
    float* const to = out.data + column.first_pixel * outputs + column.channel;
    for (i64 p = 0; p < column.pixels; ++p)
      store(to + p * outputs, activate ? silu(column[p] + shift) : column[p] + shift);
  };
  convolve_directly<kFloats>(x, weights, conv::Geometry::from(geometry), 0, finish);
}

// The same with any epilogue, and any number of outputs.
void float_conv(In x, In weights, conv::GeometryValues geometry, const Currents currents) {
  const auto finish = [=](const SumsColumn column) {
    currents.put(column.first_pixel, column.pixels, column.channel,
                 [=](i64 p) { return column[p]; });
  };
  convolve_directly<kFloats>(x, weights, conv::Geometry::from(geometry), 0, finish);
}

// Each float of `x` holds four channels' bytes, and each of `weights` four int8 weights. No product
// of two of those is larger in magnitude than `largest_product`.
void byte_conv(In x, In weights, conv::GeometryValues geometry, i64 largest_product,
               const Currents currents) {
  const i64 run = INT16_MAX / (2 * std::max<i64>(largest_product, 1));
  const auto finish = [=](const SumsColumn column) {
    currents.put(column.first_pixel, column.pixels, column.channel,
                 [=](i64 p) { return __builtin_convertvector(IntVec(column[p]), Vec); });
  };
  convolve_directly<kBytes>(x, weights, conv::Geometry::from(geometry), run, finish);
}

}  // namespace uwk::dense
