// Integer weights as tables of sums, in an order that proves that no sum of bytes overflows.
#pragma once

#include <vector>

#include "cpu/lookup/simd.h"
#include "cpu/patches.h"

namespace uwk::lookup {

using conv::Geometry;

// For one plane at one tap: each output's sum for every subset of each four channels, less the
// least of those, so that no entry is negative.
struct alignas(64) Tables {
  std::uint8_t entries[kOutputs][kTableBytes];
};

// All the lookups of kOutputs output channels. Weights of 0 have none, so groups cost nothing.
struct Tile {
  std::vector<Tables> tables;
  std::vector<std::int32_t> places;   // for each of those, plane * taps + tap
  std::vector<std::int32_t> runs;     // so many lookups in a row fit in a byte, whatever fires
  std::int32_t least[kOutputs] = {};  // what was taken out of the tables

  // `weight` is [out, in / groups, kh, kw], and contiguous.
  Tile(const std::int8_t* weight, const Geometry& shape, i64 first_output);
  Tile() = default;

  // For one vector of pixels, as measured on Zen 5.
  double cycles() const;
};

}  // namespace uwk::lookup
