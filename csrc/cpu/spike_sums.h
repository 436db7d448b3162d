// The sums of a spike convolution, block by block.
#pragma once

#include <functional>

#include "cpu/core.h"
#include "cpu/depthwise.h"
#include "cpu/integer_sums.h"
#include "cpu/patches.h"
#include "cpu/scratch.h"
#include "cpu/select_rows.h"
#include "cpu/subset_sums.h"

namespace uwk::conv {

// Some pixels at every step, for some output channels.
struct Block {
  i64 first_pixel, pixels, first_channel, channels;
  float* sums;
  i64 spacing, width;

  float* at(i64 t, i64 p) const { return sums + (t * spacing + p) * width; }
};

// One `Part`, made from a digit and these arguments, for each digit.
template <typename Part, typename... Arguments>
std::pmr::vector<Part> for_each_digit(Digits x, const Arguments&... arguments) {
  std::pmr::vector<Part> parts(recycled());
  parts.reserve(x.count());
  for (int place = 0; place < x.count(); ++place) parts.emplace_back(x[place], arguments...);
  return parts;
}

using Finish = std::function<void(Block)>;

// Either the floats or one set of integers are given: [sets, groups * tiles, words, 65, width], or
// for a depthwise layer [sets, taps, C rounded up to 16]. Several digits need floats, and a layer
// that is not depthwise.
struct SpikeSums {
  Digits x;
  View<const float> floats;
  View<const std::int8_t> integers;
  Geometry shape;
  i64 threads;
  View<const Word> words = x.ones;

  i64 steps() const { return words.size[0]; }
  i64 pixels() const {
    return words.size[1] * shape.out_h(words.size[2]) * shape.out_w(words.size[3]);
  }

  void run(const Finish& finish) const {
    if (shape.is_depthwise()) return run_depthwise(finish);
    const i64* const size = floats ? floats.size : integers.size;
    const i64 sets = size[0], tiles = size[1], width = size[4], per_group = tiles / shape.groups;
    const Method method = choose_method(x, shape, pixels() * steps() / sets + 1, bool(integers));
    const i64 spacing = block_pixels(
        (integers && method == kByRows ? kEntries / 2 : kEntries) * sets / steps(), tiles);
    const i64 blocks = ceil_div(pixels(), spacing), entries = spacing * steps();

    parallel_tasks(blocks * tiles, [&] {
      return [&, digits = for_each_digit<Patches>(x, shape, entries),
              sums = scratch(IntegerSums::floats_needed(entries, width))](i64 task) mutable {
        const i64 tile = task / blocks, group = tile / per_group, column = tile % per_group * width;
        const i64 first = task % blocks * spacing, count = std::min(spacing, pixels() - first);
        const i64 channels = std::min(width, shape.group_out() - column);
        const Block block{first,   count, group * shape.group_out() + column, channels, sums,
                          spacing, width};
        if (channels <= 0) return;
        for (Patches& patches : digits) patches.gather(group, first, count, steps(), spacing);
        if (integers && method == kByRows)
          by_integer_rows(digits[0], tile, block, finish);
        else if (integers)
          by_integer_tables(digits[0], tile, block, finish);
        else if (method == kByTables)
          by_tables(digits, tile, block, finish);
        else
          by_rows(digits, tile, block, finish);
      };
    });
  }

 private:
  static constexpr i64 kEntries = 1600;  // enough to pay for bringing the weights into L1

  // Equal blocks of about `most` pixels, or smaller ones if the threads then get equal shares.
  i64 block_pixels(i64 most, i64 tiles) const {
    i64 blocks = ceil_div(pixels(), std::max<i64>(most, 16));
    while (blocks * tiles % threads && blocks * tiles < 8 * threads &&
           pixels() * steps() > 64 * blocks)
      ++blocks;
    return ceil_div(ceil_div(pixels(), blocks), kEntryMultiple) * kEntryMultiple;
  }

  // Calls add(word, count) on all the words of a patch, up to `chunk` at a time.
  template <typename Add>
  void for_each_chunk(i64 chunk, Add add) const {
    // The same channels at tap after tap: their bits repeat, and the CPU learns where loops end.
    const i64 period = shape.group_in() % (64 * chunk) ? chunk : shape.group_in() / 64;
    for (i64 first = 0; first < period; first += chunk)
      for (i64 word = first; word < shape.patch_words(); word += period)
        add(word, std::min(chunk, shape.patch_words() - word));
  }

  void by_rows(std::pmr::vector<Patches>& digits, i64 tile, Block block,
               const Finish& finish) const {
    const i64 used = ceil_div(block.pixels, kEntryMultiple) * kEntryMultiple;
    for_each_chunk(words_in_cache(block.width), [&](i64 word, i64 count) {
      for (i64 t = 0; t < steps(); ++t) {
        const auto bits = [&](int place) {
          return place < x.count() ? digits[place].at(word) + t * block.spacing : nullptr;
        };
        add_selected_rows({bits(0), digits[0].capacity(), count, used,
                           floats.at(floats.size[0] > 1 ? t : 0, tile, word), block.at(t, 0),
                           block.width, word == 0, bits(1), bits(2)});
      }
    });
    finish(block);
  }

  void by_integer_rows(Patches& patches, i64 tile, Block block, const Finish& finish) const {
    const i64 entries = patches.capacity(), pairs = block.width / 2;
    IntegerSums sums(block.sums, entries, block.width);
    for_each_chunk(std::min(words_in_cache(pairs), sums.kMostWords), [&](i64 word, i64 count) {
      const auto add = [&](ShortVec* rows, ShortVec* to, bool from_zero) {
        add_selected_rows<ShortVec>({patches.at(word), entries, count, entries,
                                     reinterpret_cast<float*>(rows), reinterpret_cast<float*>(to),
                                     pairs, from_zero});
      };
      sums.add(integers.at(0, tile, word), block.width, count, add);
    });
    sums.carry();
    finish(block);
  }

  static Block strip_of(Block block, i64 column, i64 width) {
    block.first_channel += column;
    block.channels = std::min(width, block.channels - column);
    block.width = width;
    return block;
  }

  void by_tables(std::pmr::vector<Patches>& digits, i64 tile, Block block,
                 const Finish& finish) const {
    const i64 sets = floats.size[0], capacity = digits[0].capacity(), entries = capacity / sets;
    for_each_strip<16>(block.channels, [&]<int kVectors>(i64 column) {
      for (i64 set = 0; set < sets; ++set)
        for (int place = 0; place < x.count(); ++place) {
          const auto row = [rows = floats.at(set, tile) + column, &block, place](u64 bit, int v) {
            const float* const from = rows + (bit + bit / 64) * block.width + v * kLanes;
            __builtin_prefetch(from + 32 * block.width, 0, 2);  // for the next pass
            return load(from) * float(1 << place);
          };
          add_by_tables<kVectors>(
              {digits[place].at(0) + set * entries, capacity, entries}, shape.patch_halves(), row,
              reinterpret_cast<Vec*>(block.sums) + set * entries * kVectors, place == 0);
        }
      finish(strip_of(block, column, kVectors * kLanes));
    });
  }

  void by_integer_tables(Patches& patches, i64 tile, Block block, const Finish& finish) const {
    const i64 entries = patches.capacity();
    for_each_strip<32>(block.channels, [&]<int kVectors>(i64 column) {
      IntegerSums sums(block.sums, entries, kVectors * kShortLanes);
      for (i64 word = 0; word < shape.patch_words(); ++word) {
        const auto add = [&](ShortVec* rows, ShortVec* to, bool from_zero) {
          const auto row = [=](i64 bit, int v) { return rows[bit * kVectors + v]; };
          const i64 passes = std::min<i64>(2, shape.patch_halves() - 2 * word);
          add_by_tables<kVectors>({patches.at(word), entries, entries}, passes, row, to, from_zero);
        };
        sums.add(integers.at(0, tile, word) + column, block.width, 1, add);
      }
      sums.carry();
      finish(strip_of(block, column, kVectors * kShortLanes));
    });
  }

  void run_depthwise(const Finish& finish) const {
    constexpr i64 kTile = 64;
    const i64 channels = shape.out_channels, spacing = block_pixels(256 / steps(), 1);
    parallel_for(ceil_div(pixels(), spacing), 4, [&](i64 begin, i64 end) {
      float* const sums = scratch(spacing * steps() * kTile);
      for (i64 first = begin * spacing; first < end * spacing; first += spacing)
        for (i64 channel = 0; channel < channels; channel += kTile) {
          const i64 count = std::min(kTile, channels - channel),
                    width = ceil_div(count, kLanes) * kLanes;
          const Block block{
              first, std::min(spacing, pixels() - first), channel, count, sums, spacing, width};
          for (i64 t = 0; t < steps(); ++t) {
            const float* const weights = floats.at(floats.size[0] > 1 ? t : 0) + channel;
            for_each_stretch(words, shape, t * pixels() + first, block.pixels,
                             [&](i64 p, Stretch s) {
                               for (i64 c = 0; c < count; c += kLanes)
                                 sum_depthwise(s, shape, channel + c, weights + c, floats.size[2],
                                               block.at(t, p) + c, width);
                             });
          }
          finish(block);
        }
    });
  }
};

}  // namespace uwk::conv
