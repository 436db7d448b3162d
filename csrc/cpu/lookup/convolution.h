// The spike convolution with integer weights, by lookups. Its time does not depend on the spikes.
#pragma once

#include <optional>

#include "cpu/core.h"
#include "cpu/lookup/layout.h"

namespace uwk::lookup {

// Where 16 input channels lie among packed spikes, so that a split or a join moves nothing.
struct Source {
  const Word* words;  // the first pixel's word that holds them
  i64 pixel_words;
  bool is_upper_half;
};

// The operands of one call. Maps are channels-last and dense.
struct Operands {
  const Source* sources;  // for each binary digit of the input in turn; spikes have one
  In scale, shift;        // [T, C]
  const float* shortcut;  // may be null
  std::optional<Firing> firing;
  Word* spikes;     // the result if it fires,
  float* currents;  // and if it does not
};

std::vector<Tile> make_tiles(const std::int8_t* weight, const Geometry& shape);

// A layer planned for one size of input. Threads may share it.
class Convolution {
 public:
  Convolution(const std::vector<Tile>& tiles, const Geometry& shape, const Layout& layout,
              i64 steps, i64 digits, i64 threads);

  // Roughly the time that it would take. `sample` is one of its tiles.
  static double cycles(const Tile& sample, const Geometry& shape, const Layout& layout, i64 steps);

  void run(const Operands& operands) const;

 private:
  class Worker;

  const std::vector<Tile>& tiles_;
  Geometry shape_;
  i64 steps_, digits_, planes_, phases_, input_pixels_, output_pixels_;
  // Threads take bands of positions. A band's planes hold `span_` cells, with what its taps reach.
  i64 vectors_, band_vectors_, span_;
  std::vector<std::int32_t> offsets_;         // within a digit's planes, for each plane and tap
  std::vector<std::vector<Stretch>> inputs_;  // for each band and phase
  std::vector<std::int32_t> outputs_;         // the pixel for each lane of the sums, or -1
};

}  // namespace uwk::lookup
