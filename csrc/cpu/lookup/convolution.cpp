#include "cpu/lookup/convolution.h"

#include "cpu/lookup/sums.h"
#include "cpu/scratch.h"

namespace uwk::lookup {
namespace {

constexpr i64 kBandBytes = 512 << 10;  // of planes and currents, which should stay in the L2 cache
constexpr i64 kWordChannels = 32, kHalf = 16;

i64 round_up(i64 count, i64 unit) { return ceil_div(count, unit) * unit; }
i64 planes_of(const Geometry& shape) { return round_up(shape.in_channels, kHalf) / kCellChannels; }

}  // namespace

std::vector<Tile> make_tiles(const std::int8_t* weight, const Geometry& shape) {
  std::vector<Tile> tiles(ceil_div(shape.out_channels, kOutputs));
  parallel_for(tiles.size(), 1, [&](i64 begin, i64 end) {
    for (i64 index = begin; index < end; ++index) tiles[index] = {weight, shape, index * kOutputs};
  });
  return tiles;
}

double Convolution::cycles(const Tile& sample, const Geometry& shape, const Layout& layout,
                           i64 steps) {
  const double tiles = ceil_div(shape.out_channels, kOutputs), vectors = layout.vectors();
  const double cells = double(layout.positions() + layout.reach()) * layout.phases();
  // Its indices have 32 bits.
  const double words = ceil_div(shape.in_channels, kWordChannels);
  const double pixels = double(layout.images) * layout.down.size * layout.across.size;
  if (!kIsAvailable || cells * planes_of(shape) > 1e9 || pixels * words > 1e9 ||
      shape.stride_w * words > 1e6)
    return 1e30;
  const double narrowness = vectors < kColumns ? 1.5 : 1;  // tables then take as long to load
  const double from_memory = sample.tables.size() * sizeof(Tables) / 16.;
  return tiles * (steps * vectors * sample.cycles() * narrowness + from_memory) +
         steps * cells * words;
}

Convolution::Convolution(const std::vector<Tile>& tiles, const Geometry& shape,
                         const Layout& layout, i64 steps, i64 digits, i64 threads)
    : tiles_(tiles),
      shape_(shape),
      steps_(steps),
      digits_(digits),
      planes_(planes_of(shape)),
      phases_(layout.phases()),
      input_pixels_(layout.images * layout.down.size * layout.across.size),
      output_pixels_(layout.images * layout.down.outputs * layout.across.outputs),
      vectors_(layout.vectors()) {
  const i64 position_bytes =
      steps * (digits * planes_ * phases_ * sizeof(Cell) + kHalf * sizeof(float));
  const i64 longest = std::max(kBandBytes / position_bytes, 2 * layout.reach());
  i64 bands = ceil_div(vectors_, std::max<i64>(longest / kVectorCells, kColumns));
  // Threads share a small map by its outputs, so that each reads only its part of the tables.
  const i64 blocks = ceil_div(shape.out_channels, kWordChannels);
  if (bands * blocks % threads || vectors_ * kVectorCells > 2 * shape.out_channels * shape.taps())
    bands = round_up(bands, threads);
  band_vectors_ = ceil_div(vectors_, bands);
  // An odd number of cache lines, so that the planes do not evict each other.
  constexpr i64 kLine = 64 / sizeof(Cell);
  const i64 needed = band_vectors_ * kVectorCells + layout.reach();
  span_ = (ceil_div(needed + kLanes, kLine) | 1) * kLine;

  for (i64 plane = 0; plane < planes_; ++plane)
    for (i64 ky = 0; ky < shape.kernel_h; ++ky)
      for (i64 kx = 0; kx < shape.kernel_w; ++kx) {
        const Axis &down = layout.down, &across = layout.across;
        const i64 phase = down.phase_of(ky) * across.phases.size() + across.phase_of(kx);
        offsets_.push_back((plane * phases_ + phase) * span_ +
                           down.distance_of(ky) * across.period + across.distance_of(kx));
      }

  for (i64 vector = 0; vector < vectors_; vector += band_vectors_)
    for (i64 phase = 0; phase < phases_; ++phase)
      inputs_.push_back(layout.stretches(phase, vector * kVectorCells, needed));
  for (i64 first = 0; first < vectors_ * kVectorCells; first += kVectorCells)
    for (int part = 0; part < kParts; ++part)
      for (int lane = 0; lane < kLanes; ++lane)
        outputs_.push_back(layout.output_at(first + lane * kParts + part));
}

// One thread's work. A slot is a lane of the sums, counted from the start of its band.
class Convolution::Worker {
 public:
  Worker(const Convolution& plan, const Operands& operands)
      : plan_(plan),
        operands_(operands),
        channels_(plan.shape_.out_channels),
        capacity_(plan.band_vectors_ * kVectorCells),
        digit_cells_(plan.planes_ * plan.phases_ * plan.span_),
        step_cells_(plan.digits_ * digit_cells_) {
    const i64 slots = plan.steps_ * capacity_;
    float* const memory =
        scratch(slots * (kHalf + 1) + plan.steps_ * step_cells_ * sizeof(Cell) / 4);
    currents_ = memory;
    bits_ = reinterpret_cast<IntVec*>(memory + slots * kHalf);
    cells_ = reinterpret_cast<Cell*>(memory + slots * (kHalf + 1));
  }

  // Computes one word's worth of output channels in one band.
  void run(i64 band, i64 block) {
    if (band != band_) take_band(band);
    const i64 end = std::min((block + 1) * kWordChannels, channels_);
    if (operands_.firing) std::fill_n(bits_, plan_.steps_ * capacity_ / kLanes, IntVec{});
    for (i64 first = block * kWordChannels; first < end; first += kHalf) {
      if (operands_.shortcut) read_shortcut(first);
      for (i64 channel = first; channel < std::min(first + kHalf, end); channel += kOutputs)
        run_tile(channel);
      if (!operands_.firing) write_currents(first);
    }
    if (operands_.firing) write_spikes(block);
  }

 private:
  // Turns the band's packed spikes into planes of cells.
  void take_band(i64 band) {
    const i64 halves = plan_.digits_ * plan_.planes_ * kCellChannels / kHalf;
    band_ = band;
    vectors_ = std::min(plan_.band_vectors_, plan_.vectors_ - band * plan_.band_vectors_);
    pixels_ = &plan_.outputs_[band * capacity_];
    for (i64 half = 0; half < halves; ++half) {
      const Source source = operands_.sources[half];
      const bool has_both = !source.is_upper_half && half + 1 < halves &&
                            operands_.sources[half + 1].words == source.words &&
                            operands_.sources[half + 1].is_upper_half;
      const auto take = [&]<int kHop>() {
        has_both ? take_halves<kHop, 2>(half++) : take_halves<kHop, 1>(half);
      };
      const i64 hop = source.pixel_words * plan_.shape_.stride_w;
      hop == 1   ? take.template operator()<1>()
      : hop == 2 ? take.template operator()<2>()
      : hop == 4 ? take.template operator()<4>()
                 : take.template operator()<0>();
    }
  }

  template <int kHop, int kHalves>
  void take_halves(i64 half) const {
    const Source source = operands_.sources[half];
    const i64 plane_cells = plan_.phases_ * plan_.span_;
    const int hop = source.pixel_words * plan_.shape_.stride_w;
    for (i64 t = 0; t < plan_.steps_; ++t)
      for (i64 phase = 0; phase < plan_.phases_; ++phase) {
        const Word* const words = source.words + t * plan_.input_pixels_ * source.pixel_words;
        Cell* const to = cells_ + t * step_cells_ + half * kHalf / kCellChannels * plane_cells +
                         phase * plan_.span_;
        for (const auto [position, pixel, count] : plan_.inputs_[band_ * plan_.phases_ + phase]) {
          const IntVec bits = load_every<kHop>(words + pixel * source.pixel_words, hop, count) >>
                              (source.is_upper_half ? kHalf : 0);
          UWK_UNROLL
          for (int plane = 0; plane < kHalves * kHalf / kCellChannels; ++plane)
            store_cells(to + plane * plane_cells + position, bits >> plane * kCellChannels);
        }
      }
  }

  // In groups of columns that are about equally wide, since narrow ones are slow.
  void run_tile(i64 channel) {
    const auto& next = plan_.tiles_[(channel / kOutputs + 1) % plan_.tiles_.size()].tables;
    next_tables_ = next.data(), next_end_ = next.data() + next.size();
    prefetched_ = ceil_div(next.size(), plan_.steps_ * ceil_div(vectors_, kColumns));
    for (i64 vector = 0, left = ceil_div(vectors_, kColumns); left; --left) {
      const i64 width = int(vectors_ - vector) / int(left);
      run_width<kColumns>(width, channel, vector);
      vector += width;
    }
  }

  template <int kWidth>
  void run_width(i64 width, i64 channel, i64 vector) {
    if constexpr (kWidth > 1)
      if (width < kWidth) return run_width<kWidth - 1>(width, channel, vector);
    run_columns<kWidth>(channel, vector);
  }

  // All steps of one tile of outputs, for kWidth vectors of positions.
  template <int kWidth>
  __attribute__((noinline)) void run_columns(i64 channel, i64 vector) {
    constexpr int kVectors = kWidth * kParts;
    const Tile& tile = plan_.tiles_[channel / kOutputs];
    const i64 outputs = std::min<i64>(kOutputs, channels_ - channel);
    const auto& firing = operands_.firing;
    Vec potentials[kOutputs * kVectors];
    if (firing) std::fill_n(potentials, kOutputs * kVectors, splat(firing->cell.rest));

    for (i64 t = 0; t < plan_.steps_; ++t) {
      IntVec sums[kOutputs * kVectors];
      prefetch_some_tables();
      sum_tile<kWidth>(tile, cells_ + t * step_cells_ + vector * kVectorCells,
                       plan_.offsets_.data(), sums);
      for (int digit = 1; digit < plan_.digits_; ++digit) {
        IntVec more[kOutputs * kVectors];
        sum_tile<kWidth>(tile,
                         cells_ + t * step_cells_ + digit * digit_cells_ + vector * kVectorCells,
                         plan_.offsets_.data(), more);
        for (int i = 0; i < kOutputs * kVectors; ++i) sums[i] += more[i] << digit;
      }
      // Calls take(output, i, its place among the currents, current) for each vector of sums.
      const auto for_each_current = [&](bool adds, auto take) __attribute__((always_inline)) {
        const float *scales = operands_.scale.at(t) + channel,
                    *shifts = operands_.shift.at(t) + channel;
        for (int o = 0; o < outputs; ++o) {
          const Vec scale = splat(scales[o]), shift = splat(shifts[o]);
          float* const row = currents_of(t, channel % kHalf + o) + vector * kVectorCells;
          UWK_UNROLL
          for (int i = 0; i < kVectors; ++i) {
            Vec current = __builtin_convertvector(sums[o * kVectors + i], Vec);
            current = current * scale + shift;
            take(o, i, row + i * kLanes, adds ? current + load(row + i * kLanes) : current);
          }
        }
      };
      const auto fire = [&](const Neuron cell, bool adds,
                            In levels) __attribute__((always_inline)) {
        IntVec* const to = bits_ + (t * capacity_ + vector * kVectorCells) / kLanes;
        IntVec bits[kVectors];
        UWK_UNROLL
        for (int i = 0; i < kVectors; ++i) bits[i] = to[i];
        for_each_current(
            adds, [&](int o, int i, float*, Vec current) __attribute__((always_inline)) {
              const Vec level = splat(levels ? levels.data[channel + o] : cell.threshold);
              const Vec charged = cell.fire(potentials[o * kVectors + i], current, level);
              const int bit = 1u << (channel + o) % kWordChannels;
              bits[i] = charged >= level ? bits[i] | bit : bits[i];
            });
        UWK_UNROLL
        for (int i = 0; i < kVectors; ++i) to[i] = bits[i];
      };

      if (!firing) {
        for_each_current(operands_.shortcut, [](int, int, float* to, Vec x) { store(to, x); });
      } else if (firing->cell.is_plain() && !firing->thresholds && !operands_.shortcut) {
        fire(firing->cell.as_plain(), false, {});  // apart, so that the usual case tests nothing
      } else {
        fire(firing->cell, operands_.shortcut, firing->thresholds);
      }
    }
  }

  // The next tile's, which would otherwise come from memory while the sums wait.
  void prefetch_some_tables() {
    for (i64 left = prefetched_; left && next_tables_ < next_end_; --left, ++next_tables_)
      for (std::size_t byte = 0; byte < sizeof(Tables); byte += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(next_tables_) + byte, 0, 2);
  }

  float* currents_of(i64 t, i64 channel) const {
    return currents_ + (t * kHalf + channel) * capacity_;
  }

  // Calls move(rows of currents, step's first channel, its lanes, slots' pixels) for each square.
  template <typename Move>
  UWK_INLINE void for_each_square(i64 first, Move move) const {
    for (i64 t = 0; t < plan_.steps_; ++t)
      for (i64 slot = 0; slot < vectors_ * kVectorCells; slot += kLanes)
        for (i64 c = 0; c < kHalf && first + c < channels_; c += kLanes)
          move(currents_of(t, c) + slot, t * plan_.output_pixels_ * channels_ + first + c,
               channels_ - first - c, pixels_ + slot);
  }

  void read_shortcut(i64 first) const {
    const i64 channels = channels_, capacity = capacity_;
    const float* const from = operands_.shortcut;
    for_each_square(first, [=](float* rows, i64 start, i64 lanes, const std::int32_t* pixels) {
      Vec square[kLanes];
      UWK_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = load(from + start + std::max(pixels[i], 0) * channels, lanes);
      transpose(square);
      UWK_UNROLL
      for (int i = 0; i < kLanes; ++i) store(rows + i * capacity, square[i]);
    });
  }

  void write_currents(i64 first) const {
    const i64 channels = channels_, capacity = capacity_;
    float* const to = operands_.currents;
    for_each_square(first, [=](float* rows, i64 start, i64 lanes, const std::int32_t* pixels) {
      Vec square[kLanes];
      UWK_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = load(rows + i * capacity);
      transpose(square);
      UWK_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (pixels[i] >= 0) store(to + start + pixels[i] * channels, square[i], lanes);
    });
  }

  void write_spikes(i64 block) const {
    const i64 words = ceil_div(channels_, kWordChannels), slots = vectors_ * kVectorCells;
    const std::int32_t* const pixels = pixels_;
    for (i64 t = 0; t < plan_.steps_; ++t) {
      const auto* const from = reinterpret_cast<const Word*>(bits_) + t * capacity_;
      Word* const to = operands_.spikes + t * plan_.output_pixels_ * words + block;
      for (i64 first = 0; first < slots; first += kLanes) {
        const i64 pixel = pixels[first];
        if (words == 1 && kParts == 1 && pixel >= 0 &&
            pixels[first + kLanes - 1] == pixel + kLanes - 1) {
          std::memcpy(to + pixel, from + first, sizeof(IntVec));
          continue;
        }
        UWK_UNROLL
        for (int lane = 0; lane < kLanes; ++lane)
          if (pixels[first + lane] >= 0) to[pixels[first + lane] * words] = from[first + lane];
      }
    }
  }

  const Convolution& plan_;
  const Operands& operands_;
  const i64 channels_, capacity_, digit_cells_, step_cells_;
  float* currents_;  // [T, 16 channels, slots]: the shortcut, and then any result
  IntVec* bits_;     // [T, slots]
  Cell* cells_;      // [T, digits, planes, phases, span]
  i64 band_ = -1, vectors_ = 0;
  const std::int32_t* pixels_ = nullptr;
  const Tables *next_tables_ = nullptr, *next_end_ = nullptr;
  i64 prefetched_ = 0;  // of those, for each sum
};

void Convolution::run(const Operands& operands) const {
  const i64 blocks = ceil_div(shape_.out_channels, kWordChannels);
  parallel_for(ceil_div(vectors_, band_vectors_) * blocks, 1, [&](i64 begin, i64 end) {
    Worker worker(*this, operands);
    for (i64 task = begin; task < end; ++task) worker.run(task / blocks, task % blocks);
  });
}

}  // namespace uwk::lookup
