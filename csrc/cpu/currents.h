// Where a dense kernel puts its sums.
#pragma once

#include "cpu/simd.h"
#include "view.h"

namespace uwk::dense {

// Writes `sums * scale + shift + shortcut`. Maps are dense, with a row for each pixel.
struct Currents {
  float* out;             // may be null
  std::uint8_t* rounded;  // likewise: round(clamp(result, 0, most)), in rows of whole words
  float most;
  i64 channels;
  i64 step_pixels;                 // pixels in one step
  View<const float> scale, shift;  // [T, C]; either may be absent
  const float* shortcut;           // may be null

  // The same for the pixels of one step.
  struct Step {
    float* out;
    std::uint8_t* rounded;
    float most;
    i64 channels;
    const float *scale, *shift, *shortcut;

    UWK_INLINE void put(i64 pixel, i64 channel, Vec sums) const {
      const i64 lanes = channels - channel, at = pixel * channels + channel;
      if (scale) sums *= load(scale + channel, lanes);
      if (shift) sums += load(shift + channel, lanes);
      if (shortcut) sums += load(shortcut + at, lanes);
      if (out) store(out + at, sums, lanes);
      if (rounded)
        store_low_bytes(rounded + pixel * ((channels + 3) & -4) + channel,
                        whole_numbers(sums, most), lanes);
    }
  };

  UWK_INLINE Step step_of(i64 pixel) const {
    const i64 t = shift && shift.stride[0] ? pixel / step_pixels : 0;
    return {out,
            rounded,
            most,
            channels,
            scale ? scale.at(t) : nullptr,
            shift ? shift.at(t) : nullptr,
            shortcut};
  }
};

}  // namespace uwk::dense
