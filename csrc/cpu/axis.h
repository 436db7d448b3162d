// Maps as one flat line of positions, with padding between their rows. Every tap of a convolution
// then lies at a fixed distance, and pixels can go across a vector's lanes.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace uwk {

// One direction of a convolution. With a stride, its input is dealt out into phases.
struct Axis {
  i64 size, outputs, stride, pad, dilation;
  i64 reach;   // the most positions between an output and its tap
  i64 period;  // the positions from one row, or image, to the next
  std::pmr::vector<i64> phases{recycled()};

  Axis(i64 size, i64 outputs, i64 kernel, i64 stride, i64 pad, i64 dilation)
      : size(size), outputs(outputs), stride(stride), pad(pad), dilation(dilation) {
    reach = (kernel - 1) * dilation / stride;
    period = outputs + reach - (stride == 1 ? std::min(pad, reach) : 0);  // neighbours share a pad
    for (i64 tap = 0; tap < kernel; ++tap)
      if (phase_of(tap) == i64(phases.size())) phases.push_back(tap * dilation % stride);
  }

  i64 phase_of(i64 tap) const {
    return std::find(phases.begin(), phases.end(), tap * dilation % stride) - phases.begin();
  }
  i64 distance_of(i64 tap) const { return tap * dilation / stride; }
  // The input's coordinate, which may lie in the padding.
  i64 input_at(i64 position, i64 phase) const { return position * stride + phases[phase] - pad; }
  // The first position that lies at this coordinate or beyond, within one period.
  i64 position_of(i64 coordinate, i64 phase) const {
    return std::min(ceil_div(std::max<i64>(coordinate + pad - phases[phase], 0), stride), period);
  }
};

}  // namespace uwk
