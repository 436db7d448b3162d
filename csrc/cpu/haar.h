// The Haar transform of one 2x2 block in each lane.
#pragma once

#include <array>

#include "cpu/simd.h"

namespace uwk::wavelet {

using Quad = std::array<Vec, 4>;

// Twice the bands of a block's pixels, given row by row, or twice the pixels that have these bands.
UWK_INLINE Quad butterfly(const Quad& quad) {
  const Vec top = quad[0] + quad[1], top_change = quad[0] - quad[1];
  const Vec bottom = quad[2] + quad[3], bottom_change = quad[2] - quad[3];
  return {top + bottom, top - bottom, top_change + bottom_change, top_change - bottom_change};
}

}  // namespace uwk::wavelet
