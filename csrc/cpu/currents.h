// Where a dense kernel puts its sums.
#pragma once

#include "cpu/simd.h"
#include "view.h"

namespace uwk::dense {

// Writes `sums * scale + shift + shortcut`. Maps are dense, with a row for each pixel.
struct Currents {
  float* out;
  i64 channels;
  i64 step_pixels;                 // pixels in one step
  View<const float> scale, shift;  // [T, C]; either may be absent
  const float* shortcut;           // may be null

  // One vector of channels, for so many pixels of one step.
  UWK_INLINE void put_row(i64 pixel, i64 count, i64 channel, const Vec* sums) const {
    const i64 lanes = channels - channel;
    const i64 t = shift && shift.stride[0] ? pixel / step_pixels : 0;
    const Vec factor = scale ? load(scale.at(t) + channel, lanes) : splat(1);
    const Vec offset = shift ? load(shift.at(t) + channel, lanes) : Vec{};
    for (i64 i = 0, at = pixel * channels + channel; i < count; ++i, at += channels) {
      const Vec current = sums[i] * factor + offset;
      store(out + at, shortcut ? current + load(shortcut + at, lanes) : current, lanes);
    }
  }

  UWK_INLINE void put(i64 pixel, i64 channel, Vec sums) const { put_row(pixel, 1, channel, &sums); }
};

}  // namespace uwk::dense
