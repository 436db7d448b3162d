// Where the lookup convolution finds each pixel. All images lie in one line of positions.
#pragma once

#include <vector>

#include "cpu/axis.h"
#include "cpu/lookup/tables.h"

namespace uwk::lookup {

// Up to a vector of input pixels from one row, and after them silence for the rest of the vector.
struct Stretch {
  std::int32_t position, pixel, count;
};

struct Layout {
  i64 images;
  Axis down, across;

  Layout(const Geometry& g, i64 images, i64 height, i64 width)
      : images(images),
        down(height, g.out_h(height), g.kernel_h, g.stride_h, g.pad_h, g.dilation_h),
        across(width, g.out_w(width), g.kernel_w, g.stride_w, g.pad_w, g.dilation_w) {}

  i64 positions() const {
    return ((images - 1) * down.period + down.outputs - 1) * across.period + across.outputs;
  }
  i64 vectors() const { return ceil_div(positions(), kVectorCells); }
  i64 phases() const { return down.phases.size() * across.phases.size(); }
  i64 reach() const { return down.reach * across.period + across.reach; }

  // Those that fill `count` positions from `first` on, if they are written in this order.
  std::vector<Stretch> stretches(i64 phase, i64 first, i64 count) const {
    const i64 phase_y = phase / across.phases.size(), phase_x = phase % across.phases.size();
    std::vector<Stretch> found;
    i64 filled = 0;
    const auto add = [&](i64 position, i64 pixel, i64 pixels) {
      found.push_back({int(position), int(pixel), int(pixels)});
      filled = position + kLanes;
    };
    for (i64 line = first / across.period; line * across.period < first + count; ++line) {
      const i64 image = line / down.period, y = down.input_at(line % down.period, phase_y);
      if (image >= images || y < 0 || y >= down.size) continue;
      const i64 start = line * across.period - first, row = (image * down.size + y) * across.size;
      const i64 end = std::min(across.position_of(across.size, phase_x), count - start);
      for (i64 at = std::max(across.position_of(0, phase_x), -start); at < end; at += kLanes) {
        while (filled < start + at) add(filled, 0, 0);
        add(start + at, row + across.input_at(at, phase_x), std::min<i64>(kLanes, end - at));
      }
    }
    while (filled < count) add(filled, 0, 0);
    return found;
  }

  // The output pixel at a position, or -1 in the padding.
  i64 output_at(i64 position) const {
    const i64 line = position / across.period, x = position % across.period;
    const i64 image = line / down.period, y = line % down.period;
    const bool is_real = image < images && y < down.outputs && x < across.outputs;
    return is_real ? (image * down.outputs + y) * across.outputs + x : -1;
  }
};

}  // namespace uwk::lookup
