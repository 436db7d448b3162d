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

// Rows cost in proportion to the spikes, and the more the narrower they are. Tables cost the same
// at any rate, plus their filling, which so many entries share.
Costs costs_of(View<const Word> words, const Geometry& shape, i64 entries, bool integers) {
  const i64 width = tiling(std::bit_cast<GeometryValues>(shape), integers)[2];
  const double share = double(width) / (integers ? 2 : 1) / kWidestTile;
  const double rate = firing_rate(words, shape.in_channels);
  return {rate * std::max(1., 0.5 / share) + 0.02 + 0.05 / __builtin_pow(share, 0.6),
          0.35 + 30. / std::min<i64>(entries, 1600)};
}

}  // namespace

// About what share of the channels fire, from an even sample of contiguous words.
double firing_rate(View<const Word> words, i64 channels) {
  const i64 count = words.size[words.ndim - 1], pixels = words.numel() / count;
  const i64 skip = pixels / 1024 | 1;
  i64 set = 0, seen = 0;
  for (i64 p = 0; p < pixels; p += skip, seen += channels)
    for (i64 i = 0; i < count; ++i) set += std::popcount(words.data[p * count + i]);
  return double(set) / seen;
}

// A group's tiles of output channels, the 64-bit words in a patch, and a tile's width.
std::array<i64, 3> tiling(GeometryValues geometry, bool integers) {
  const auto shape = Geometry::from(geometry);
  const i64 per_float = integers ? 2 : 1;  // two integer sums take the place of one float
  const i64 count = ceil_div(shape.group_out(), kWidestTile * per_float), unit = 16 * per_float;
  return {count, shape.patch_words(), ceil_div(ceil_div(shape.group_out(), count), unit) * unit};
}

Method choose_method(View<const Word> words, const Geometry& shape, i64 entries, bool integers) {
  const Costs costs = costs_of(words, shape, entries, integers);
  return costs.by_rows < costs.by_tables ? kByRows : kByTables;
}

// That of the faster method, with float weights.
double relative_cost(View<const Word> words, GeometryValues geometry) {
  const i64 pixels = words.numel() / words.size[4];
  const Costs costs = costs_of(words, Geometry::from(geometry), pixels, false);
  return std::min(costs.by_rows, costs.by_tables);
}

}  // namespace uwk::conv
