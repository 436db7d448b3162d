#include "cpu/lookup/tables.h"

namespace uwk::lookup {
namespace {

constexpr int kQuads = kOutputs * kCellChannels / 4, kByte = 255;
using Quad = std::array<int, 4>;  // the weights that one byte selects among

int span_of(const Quad& quad) {
  return std::abs(quad[0]) + std::abs(quad[1]) + std::abs(quad[2]) + std::abs(quad[3]);
}

// Takes as much out of `quad` as one table of bytes can hold.
Quad take_what_fits(Quad& quad) {
  Quad taken;
  for (int channel = 0, room = kByte; channel < 4; ++channel) {
    taken[channel] = std::clamp(quad[channel], -room, room);
    quad[channel] -= taken[channel];
    room -= std::abs(taken[channel]);
  }
  return taken;
}

// Fills 16 entries, and returns the least sum.
int fill_table(const Quad& quad, std::uint8_t* to) {
  using Entries = std::uint8_t __attribute__((vector_size(16)));
  constexpr Entries kSubsets = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Entries sums{};
  int least = 0;
  for (int channel = 0; channel < 4; ++channel) {
    const std::uint8_t bit = 1 << channel, weight = quad[channel];
    sums += Entries((kSubsets & bit) != 0) & weight;
    least += std::min(quad[channel], 0);
  }
  const std::uint8_t wrapped = least;
  sums -= wrapped;
  std::memcpy(to, &sums, sizeof sums);
  return least;
}

}  // namespace

Tile::Tile(const std::int8_t* weight, const Geometry& shape, i64 first_output) {
  const i64 taps = shape.taps(), inputs = shape.group_in();
  const i64 outputs = std::min<i64>(kOutputs, shape.out_channels - first_output);
  const auto first_input = [&](i64 o) { return (first_output + o) / shape.group_out() * inputs; };
  const i64 first_plane = first_input(0) / kCellChannels;
  const i64 end_plane = ceil_div(first_input(outputs - 1) + inputs, kCellChannels);
  tables.reserve((end_plane - first_plane) * taps);

  int used[kQuads] = {};  // of each byte, in the present run
  const auto append = [&](Quad(&quads)[kQuads], i64 place) {
    Tables& next = tables.emplace_back();
    places.push_back(place);
    int spans[kQuads];
    bool fits = !runs.empty();
    for (int q = 0; q < kQuads; ++q) {
      const Quad taken = take_what_fits(quads[q]);
      const int output = q / (kQuads / kOutputs), quarter = q % (kQuads / kOutputs);
      least[output] += fill_table(taken, next.entries[output] + 16 * quarter);
      spans[q] = span_of(taken);
      fits &= used[q] + spans[q] <= kByte;
    }
    fits ? ++runs.back() : runs.emplace_back(1);
    for (int q = 0; q < kQuads; ++q) used[q] = spans[q] + (fits ? used[q] : 0);
  };

  for (i64 plane = first_plane; plane < end_plane; ++plane)
    for (i64 tap = 0; tap < taps; ++tap) {
      Quad quads[kQuads] = {};
      for (i64 o = 0; o < outputs; ++o) {
        const i64 first = plane * kCellChannels - first_input(o);
        for (i64 c = std::max<i64>(-first, 0); c < std::min<i64>(kCellChannels, inputs - first);
             ++c)
          quads[(o * kCellChannels + c) / 4][c % 4] =
              weight[((first_output + o) * inputs + first + c) * taps + tap];
      }
      while (std::any_of(quads, quads + kQuads, span_of)) append(quads, plane * taps + tap);
    }
}

double Tile::cycles() const {
  if (kParts == 1) return kOutputs * 0.7 * tables.size();
  return kOutputs * (0.62 * tables.size() + 2.2 * runs.size());
}

}  // namespace uwk::lookup
