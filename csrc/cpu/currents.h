// Where a dense kernel puts its sums.
#pragma once

#include <algorithm>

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

  // Writes one vector of channels for `count` pixels from `first` on, whose sums are sums_of(0) on.
  template <typename Sums>
  UWK_INLINE void put(i64 first, i64 count, i64 channel, Sums sums_of) const {
    const bool has_steps = shift && shift.stride[0];
    for (i64 begin = 0, end; begin < count; begin = end) {
      const i64 t = has_steps ? (first + begin) / step_pixels : 0;
      end = has_steps ? std::min((t + 1) * step_pixels - first, count) : count;
      // Copies, which the compiler need not read again after each store.
      const auto write = [&, own = *this](i64 lanes) UWK_INLINE_LAMBDA {
        const Vec factor = scale ? load(scale.at(t) + channel, lanes) : splat(1);
        const Vec offset = shift ? load(shift.at(t) + channel, lanes) : Vec{};
        const i64 pixel_bytes = (own.channels + 3) & -4;
        for (i64 p = begin; p < end; ++p) {
          const i64 at = (first + p) * own.channels + channel;
          Vec current = sums_of(p) * factor + offset;
          if (own.shortcut) current += load(own.shortcut + at, lanes);
          if (own.out) store(own.out + at, current, lanes);
          if (own.rounded)
            store_as_bytes(own.rounded + (first + p) * pixel_bytes + channel,
                           whole_numbers(current, own.most), lanes);
        }
      };
      channels - channel >= kLanes ? write(kLanes) : write(channels - channel);
    }
  }
};

}  // namespace uwk::dense
