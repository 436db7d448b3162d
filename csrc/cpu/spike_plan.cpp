// How a spike convolution's weights are cut into tiles, and which way of adding them is faster.
#include "cpu/core.h"
#include "cpu/select_rows.h"

namespace uwk::conv {
namespace {

constexpr i64 kWidestTile = kMostVectors * kLanes;

// As measured fractions of the time to multiply by every weight.
struct Costs {
  double by_rows, by_tables;
};

// About what share of the channels are not 0, from an even sample.
double firing_rate(Digits x, i64 channels) {
  const i64 count = x.ones.size[4], pixels = x.ones.numel() / count, skip = pixels / 256 | 1;
  i64 set = 0, seen = 0;
  for (i64 p = 0; p < pixels; p += skip, seen += channels)
    for (i64 i = p * count; i < (p + 1) * count; ++i)
      set += std::popcount(x.ones.data[i] | (x.twos ? x.twos.data[i] : 0) |
                           (x.fours ? x.fours.data[i] : 0));
  return double(set) / seen;
}

// Rows cost in proportion to the spikes, and the more the narrower they are. Tables cost the same
// at any rate, plus their filling, which so many entries share; and that for each digit.
Costs costs_of(Digits x, const Geometry& shape, i64 entries, bool integers) {
  const i64 width = tiling(std::bit_cast<GeometryValues>(shape), integers)[2];
  const double share = double(width) / (integers ? 2 : 1) / kWidestTile;
  const double rate = firing_rate(x, shape.in_channels) * (x.twos ? 1.15 : 1);
  return {rate * std::max(1., 0.5 / share) + 0.02 + 0.05 / __builtin_pow(share, 0.6),
          x.count() * (0.35 + 30. / std::min<i64>(entries, 1600))};
}

}  // namespace

// A group's tiles of output channels, the 64-bit words in a patch, and a tile's width.
std::array<i64, 3> tiling(GeometryValues geometry, bool integers) {
  const auto shape = Geometry::from(geometry);
  const i64 per_float = integers ? 2 : 1;  // two integer sums take the place of one float
  const i64 count = ceil_div(shape.group_out(), kWidestTile * per_float), unit = 16 * per_float;
  return {count, shape.patch_words(), ceil_div(ceil_div(shape.group_out(), count), unit) * unit};
}

Method choose_method(Digits x, const Geometry& shape, i64 entries, bool integers) {
  const Costs costs = costs_of(x, shape, entries, integers);
  return costs.by_rows < costs.by_tables ? kByRows : kByTables;
}

// That of the faster method, with float weights.
double relative_cost(Digits x, GeometryValues geometry) {
  const i64 pixels = x.ones.numel() / x.ones.size[4];
  const Costs costs = costs_of(x, Geometry::from(geometry), pixels, false);
  return std::min(costs.by_rows, costs.by_tables);
}

}  // namespace uwk::conv
