// What a plan checks, since the kernels trust their operands.
#pragma once

#include <stdexcept>
#include <string>

#include "cpu/engine/plan.h"

namespace uwk::engine {

inline void expect(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("engine: expected ") + what);
}

inline Maps maps_of(Shape shape, bool is_packed) {
  double elements = 1;
  for (const i64 size : shape) elements *= std::max<i64>(size, 0);
  expect(0 < elements && elements < 1e12, "maps that are neither empty nor huge");
  return {shape[0], shape[1], shape[2], shape[3], shape[4], is_packed};
}

inline void check_epilogue(const Layer& layer, i64 steps, i64 channels) {
  expect(bool(layer.scale) == bool(layer.shift), "both a scale and a shift, or neither");
  for (const auto& table : {layer.scale, layer.shift})
    expect(!table || (table.repeated(steps).size(0) == steps && table.size(1) == channels),
           "tables with a row for each step and a column for each channel");
  expect(!layer.thresholds || layer.thresholds.size(0) == channels, "a threshold for each channel");
}

// The result of a layer's convolution on such an input.
inline Maps convolved(const Layer& layer, const Maps& x, i64 steps) {
  expect(bool(layer.weights), "weights");
  const auto g = layer.weights->shape;
  expect(x.channels == g.in_channels, "as many channels as the weights have");
  expect(x.height + 2 * g.pad_h > g.dilation_h * (g.kernel_h - 1) &&
             x.width + 2 * g.pad_w > g.dilation_w * (g.kernel_w - 1),
         "maps that hold a window");
  check_epilogue(layer, steps, g.out_channels);
  return maps_of({steps, x.images, g.out_channels, g.out_h(x.height), g.out_w(x.width)},
                 layer.rule.has_value());
}

}  // namespace uwk::engine
