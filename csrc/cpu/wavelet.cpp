// One level of the wavelet convolution, forward or backward, in one pass over its input.
//
// The backward pass is the forward pass on the gradient, with the filters flipped. While it holds
// a window of the gradient, it also correlates that with the input, for the filters' gradients.
#include <memory>

#include "cpu/filter_rows.h"
#include "cpu/haar.h"
#include "cpu/kernel.h"
#include "cpu/wavelet_lanes.h"

namespace uwk::wavelet {
namespace {

using filter::correlate_row, filter::filter_row, filter::kRun;

// A branch's weight, scale and bias, or their gradients. Only their data may be used: a view's
// sizes do not outlive the conversion of a list.
using Branch = std::array<View<float>, 3>;

constexpr int kBase = 4;           // filters 0 to 3 are the bands'
constexpr i64 kTileColumns = 48;   // in blocks; bounds a thread's scratch memory
constexpr i64 kTaskBlocks = 2048;  // enough to pay for loading the filters
constexpr i64 kFewestTasks = 16;

struct Level {
  View<float> source, target, coarse, input;
  Branch bands, base;
  float factor;
  bool flip, channels_last;

  int filters() const { return base[0] ? 5 : 4; }
};

// Cuts the work into tasks: a group of channels, in a tile of some images. The cut does not depend
// on the number of threads, so neither does the order of any sum.
struct Tiling {
  i64 batch, channels, groups, strips;
  i64 rows, columns, tile_rows, tile_columns, tile_images, down, across, shares;

  Tiling(View<float> x, bool channels_last) : batch(x.size[0]), channels(x.size[1]) {
    groups = ceil_div(channels, kLanes);
    strips = channels_last && channels > kFewChannels ? 1 : std::max<i64>(kLanes / channels, 1);
    rows = ceil_div(ceil_div(x.size[2], 2), strips);
    columns = ceil_div(ceil_div(x.size[3], 2), kRun) * kRun;
    tile_columns = ceil_div(columns / kRun, ceil_div(columns, kTileColumns)) * kRun;
    across = ceil_div(columns, tile_columns);
    const i64 for_threads = std::min(ceil_div(kFewestTasks, groups * across * batch), rows / 8);
    tile_rows = ceil_div(rows, std::max(ceil_div(rows * tile_columns, kTaskBlocks), for_threads));
    down = ceil_div(rows, tile_rows);
    tile_images = std::max<i64>(1, std::min(kTaskBlocks / (tile_rows * tile_columns),
                                            groups * across * down * batch / kFewestTasks));
    shares = across * down * ceil_div(batch, tile_images);
  }

  Lanes lanes(i64 group) const {
    const i64 first = group * kLanes;
    return {first, int(std::min<i64>(channels - first, kLanes)), int(strips), rows};
  }
};

// A value for each tap of each filter, and then one for the bias.
template <int K>
using Taps = std::array<std::array<Vec, K * K + 1>, 5>;

// One filter's parameters or gradients in the lanes: `bands` filters to a channel.
struct Filter {
  const Branch& branch;
  int band, bands;

  Filter(const Branch& of_bands, const Branch& of_base, int index)
      : branch(index == kBase ? of_base : of_bands),
        band(index % 4),
        bands(index == kBase ? 1 : 4) {}

  Sources at(const Lanes& lanes, int which, i64 size) const {
    if (!branch[which]) return {};
    return lanes.records(branch[which].data + band * size, bands * size);
  }

  // Fills values[0, area] with the weights and the bias, and returns the scale.
  Vec read(const Lanes& lanes, i64 area, Vec* values) const {
    gather<1>(at(lanes, 0, area), area, values);
    values[area] = gather_one(at(lanes, 2, 1));
    return gather_one(at(lanes, 1, 1));
  }
};

template <int K>
class Worker {
 public:
  Worker(const Level& level, const Tiling& tiling) : level_(level), tiling_(tiling) {}

  void run(i64 task, Taps<K>* sums) {
    const Tiling& t = tiling_;
    const Lanes lanes = t.lanes(task % t.groups);
    const i64 share = task / t.groups, first_row = share / t.across % t.down * t.tile_rows;
    const i64 first_image = share / t.across / t.down * t.tile_images;
    column_ = share % t.across * t.tile_columns;
    count_ = std::min(t.tile_columns, t.columns - column_);
    if (level_.target) load_taps(lanes);
    if (sums) *sums = {};
    for (i64 n = first_image; n < std::min(first_image + t.tile_images, t.batch); ++n) {
      const auto planes = [&](View<float> batch, int zoom) {
        return Planes(batch, n, level_.channels_last, lanes, zoom);
      };
      const Planes source = planes(level_.source, 2), target = planes(level_.target, 2);
      const Planes coarse = planes(level_.coarse, 1), input = planes(level_.input, 2);
      for (i64 row = first_row - kPad; row < first_row + kPad; ++row) push(source, row);
      for (i64 row = first_row; row < std::min(first_row + t.tile_rows, t.rows); ++row) {
        push(source, row + kPad);
        if (level_.target) convolve(target, coarse, row);
        if (sums) correlate(input, row, *sums);
      }
    }
  }

 private:
  static constexpr int kPad = K / 2, kArea = K * K;
  // An odd length keeps the rows out of each other's cache sets.
  static constexpr int kBandRow = (kTileColumns + 2 * kPad + kLanes) | 1;
  static constexpr int kPixelRow = (2 * (kTileColumns + 2 * kPad) + kLanes) | 1;

  struct Row {
    Vec pixels[2][kPixelRow], bands[4][kBandRow];

    void read(const Planes& image, i64 row, i64 column, i64 count) {
      for (int y = 0; y < 2; ++y) image.read(2 * row + y, 2 * column, 2 * count, pixels[y]);
      for (i64 i = 0; i < count; ++i) {
        const Quad quad = butterfly(
            {pixels[0][2 * i], pixels[0][2 * i + 1], pixels[1][2 * i], pixels[1][2 * i + 1]});
        for (int band = 0; band < 4; ++band) bands[band][i] = quad[band];
      }
    }
  };

  void load_taps(const Lanes& lanes) {
    for (int index = 0; index < level_.filters(); ++index) {
      Vec values[kArea + kLanes];
      Vec scale = Filter(level_.bands, level_.base, index).read(lanes, kArea, values);
      if (index != kBase) scale *= level_.factor;
      for (int tap = 0; tap < kArea; ++tap)
        taps_[index][tap] = scale * values[level_.flip ? kArea - 1 - tap : tap];
      taps_[index][kArea] = level_.flip ? Vec{} : scale * values[kArea];
    }
  }

  // Replaces the oldest row of the ring, and points the windows at the rows that it now holds.
  void push(const Planes& source, i64 row) {
    ring_[oldest_].read(source, row, column_ - kPad, count_ + 2 * kPad);
    oldest_ = (oldest_ + 1) % K;
    for (int y = 0; y < K; ++y) {
      const Row& held = ring_[(oldest_ + y) % K];
      for (int band = 0; band < 4; ++band) bands_[band][y] = held.bands[band];
      for (int half = 0; half < 2; ++half) pixels_[2 * y + half] = held.pixels[half] + kPad;
    }
  }

  void convolve(const Planes& target, const Planes& coarse, i64 row) {
    const i64 count = count_;
    const bool has_base = bool(level_.base[0]), has_coarse = bool(level_.coarse);
    for (int band = 0; band < 4; ++band)
      filter_row<K>(bands_[band], taps_[band].data(), count, own_.bands[band]);
    for (int y = 0; has_base && y < 2; ++y)
      filter_row<K>(pixels_ + kPad + y, taps_[kBase].data(), 2 * count, own_.pixels[y]);
    if (has_coarse) coarse.read(row, column_, count, coarse_);
    for (i64 i = 0; i < count; ++i) {
      // What is added to band 0 reaches each of the block's pixels.
      Vec low = own_.bands[0][i];
      if (has_coarse) low += coarse_[i];
      if (has_base) low += taps_[kBase][kArea];
      const Quad quad = butterfly({low, own_.bands[1][i], own_.bands[2][i], own_.bands[3][i]});
      for (int corner = 0; corner < 4; ++corner) {
        Vec& pixel = own_.pixels[corner / 2][2 * i + corner % 2];
        pixel = has_base ? pixel + quad[corner] : quad[corner];
      }
    }
    for (int y = 0; y < 2; ++y) target.write(2 * row + y, 2 * column_, 2 * count, own_.pixels[y]);
  }

  void correlate(const Planes& input, i64 row, Taps<K>& sums) {
    own_.read(input, row, column_, count_);
    for (int band = 0; band < 4; ++band)
      correlate_row<K>(bands_[band], own_.bands[band], count_, sums[band].data());
    for (int y = 0; level_.base[0] && y < 2; ++y)
      correlate_row<K>(pixels_ + kPad + y, own_.pixels[y], 2 * count_, sums[kBase].data());
    Vec total{};
    for (i64 i = 0; i < count_; ++i) total += bands_[0][kPad][kPad + i];
    sums[kBase][kArea] += total;
  }

  const Level& level_;
  const Tiling& tiling_;
  i64 column_, count_;
  int oldest_ = 0;
  const Vec *bands_[4][K], *pixels_[2 * K];
  Taps<K> taps_;
  Row ring_[K], own_;
  Vec coarse_[kBandRow];
};

// Adds up a group's shares, and turns the sums for the scaled, flipped taps into gradients.
template <int K>
void finish(const Level& level, const Tiling& tiling, i64 group, const Taps<K>* sums,
            const Branch& grad_bands, const Branch& grad_base) {
  constexpr int kArea = K * K;
  Lanes lanes = tiling.lanes(group);
  lanes.strips = 1;
  for (int index = 0; index < level.filters(); ++index) {
    Vec values[kArea + kLanes], grads[kArea + kLanes] = {}, grad_scale{};
    const Vec scale = Filter(level.bands, level.base, index).read(lanes, kArea, values);
    for (int slot = 0; slot <= kArea; ++slot) {
      Vec sum{};
      for (i64 share = 0; share < tiling.shares; ++share)
        sum += sums[share * tiling.groups + group][index][slot < kArea ? kArea - 1 - slot : slot];
      for (int lane = lanes.channels; lane < tiling.strips * lanes.channels; ++lane)
        sum[lane % lanes.channels] += sum[lane];
      if (index != kBase) sum *= level.factor;
      grads[slot] = sum * scale;
      grad_scale += sum * values[slot];
    }
    const Filter out(grad_bands, grad_base, index);
    scatter<1>(grads, kArea, out.at(lanes, 0, kArea));
    scatter_one(grad_scale, out.at(lanes, 1, 1));
    scatter_one(grads[kArea], out.at(lanes, 2, 1));
  }
}

template <int K>
void run_level(const Level& level, const Branch& grad_bands, const Branch& grad_base) {
  const Tiling tiling(level.source, level.channels_last);
  const i64 tasks = tiling.groups * tiling.shares;
  const std::unique_ptr<Taps<K>[]> sums(level.input ? new Taps<K>[tasks] : nullptr);
  // In fixed shares: the groups of a tile lie side by side, and threads would trade cache lines.
  parallel_for(tasks, 1, [&](i64 begin, i64 end) {
    const auto worker = std::make_unique<Worker<K>>(level, tiling);
    for (i64 task = begin; task < end; ++task) worker->run(task, sums ? &sums[task] : nullptr);
  });
  if (!sums) return;
  parallel_for(tiling.groups, 64 / tiling.shares, [&](i64 begin, i64 end) {
    for (i64 group = begin; group < end; ++group)
      finish<K>(level, tiling, group, sums.get(), grad_bands, grad_base);
  });
}

// target = inverse(filter(bands of source), with `coarse` added to band 0) + base branch.
// Given the forward pass's `input`, it also writes the branches' gradients.
void wavelet_level(View<float> source, View<float> target, View<float> coarse, View<float> input,
                   Branch bands, Branch base, Branch grad_bands, Branch grad_base, int size,
                   float factor, bool flip, bool channels_last) {
  constexpr std::array kBySize{&run_level<1>, &run_level<3>, &run_level<5>, &run_level<7>,
                               &run_level<9>};
  prefer_huge_pages(target);
  kBySize.at(size / 2)({source, target, coarse, input, bands, base, factor, flip, channels_last},
                       grad_bands, grad_base);
}
UWK_KERNEL(wavelet_level);

}  // namespace
}  // namespace uwk::wavelet
