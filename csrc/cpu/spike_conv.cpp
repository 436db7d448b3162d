// The spike convolution's forward pass, with its scale, shift, shortcut, firing and packing.
#include "cpu/neuron.h"
#include "cpu/patches.h"
#include "cpu/select_rows.h"

namespace uwk::conv {

using In = View<const float>;

constexpr i64 kWidestTile = kMostVectors * 16;  // on any instruction set

i64 widest_tile() { return kMostVectors * kLanes; }
UWK_KERNEL(widest_tile);

// Transposes a matrix whose rows lie `stride` apart. Column c goes to the address to(c).
template <typename To>
UWK_INLINE void scatter_columns(const float* from, i64 stride, i64 rows, i64 columns, To to) {
  for (i64 c = 0; c < columns; c += kLanes)
    for (i64 r = 0; r < rows; r += kLanes) {
      Vec block[kLanes];
      for (int i = 0; i < kLanes; ++i)
        block[i] = r + i < rows ? load(from + (r + i) * stride + c, columns - c) : Vec{};
      transpose(block);
      for (int i = 0; i < kLanes && c + i < columns; ++i) store(to(c + i) + r, block[i], rows - r);
    }
}

// From [sets, out, in, kh, kw] to [sets, groups * tiles, words, 65, width].
void arrange_weights(In weight, GeometryValues geometry, View<float> arranged) {
  const auto g = Geometry::from(geometry);
  const i64 tiles = arranged.size[1], per_group = tiles / g.groups, width = arranged.size[4];
  const i64 columns = g.group_in() * g.taps(), rows = arranged.size[2] * kRowsPerWord;
  std::vector<i64> row_of(columns);
  for (i64 column = 0; column < columns; ++column) {
    const i64 bit = column % g.taps() * 8 * g.tap_bytes() + column / g.taps();
    row_of[column] = bit / 64 * kRowsPerWord + bit % 64;
  }
  prefer_huge_pages(arranged);
  parallel_for(arranged.size[0] * tiles, 16384 / (rows * width), [&](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task) {
      const i64 set = task / tiles, tile = task % tiles, first = tile % per_group * width;
      const i64 real = std::min(width, g.group_out() - first);
      float* out = arranged.at(set, tile);
      if (real < width || columns < 64 * arranged.size[2])
        std::fill_n(out, rows * width, 0.f);
      else
        for (i64 row = 64; row < rows; row += kRowsPerWord)
          std::fill_n(out + row * width, width, 0.f);
      scatter_columns(weight.at(set, tile / per_group * g.group_out() + first), columns, real,
                      columns, [&](i64 column) { return out + row_of[column] * width; });
    }
  });
}
UWK_KERNEL(arrange_weights);

// The sums of a task: some pixels at every step, for one tile of output channels.
struct Block {
  i64 first_pixel, pixels, first_channel, channels;
  float* sums;
  i64 spacing, width;

  float* at(i64 t, i64 p) const { return sums + (t * spacing + p) * width; }
};

struct Convolution {
  View<const Word> words;
  In arranged;
  Geometry shape;
  In scale, shift, shortcut;

  i64 steps() const { return words.size[0]; }
  i64 pixels() const {
    return words.size[1] * shape.out_h(words.size[2]) * shape.out_w(words.size[3]);
  }

  // Calls take(pixel, channel, current) for a block's vectors at step t.
  template <typename Take>
  UWK_INLINE void currents(const Block block, i64 t, Take take) const {
    const i64 stride = shape.out_channels;
    const float* added = shortcut ? shortcut.at(t) + block.first_pixel * stride : nullptr;
    Vec factors[kWidestTile / kLanes], offsets[kWidestTile / kLanes];
    for (i64 c = 0; c < block.channels; c += kLanes) {
      const i64 channel = block.first_channel + c, lanes = block.channels - c;
      factors[c / kLanes] = scale ? load(scale.at(t) + channel, lanes) : splat(1);
      offsets[c / kLanes] = shift ? load(shift.at(t) + channel, lanes) : Vec{};
    }
    for (i64 p = 0; p < block.pixels; ++p)
      for (i64 i = 0, c = 0; c < block.channels; ++i, c += kLanes) {
        Vec current = load(block.at(t, p) + c) * factors[i] + offsets[i];
        if (added)
          current += load(added + p * stride + block.first_channel + c, block.channels - c);
        take(p, c, current);
      }
  }

  // Sums each block, and calls finish(block) on it.
  template <typename Finish>
  void run(Finish finish) const {
    const i64 sets = arranged.size[0], tiles = arranged.size[1], per_group = tiles / shape.groups;
    const i64 patch_words = arranged.size[2], width = arranged.size[4],
              chunk = words_in_cache(width);
    // The same channels at tap after tap: their bits repeat, and the CPU learns where loops end.
    const i64 period = shape.tap_bytes() % (8 * chunk) ? chunk : shape.tap_bytes() / 8;
    // Enough entries to pay for bringing the weights into L1, in an even number of equal blocks.
    const i64 most = std::max<i64>(kEntries * sets / steps(), 16);
    const i64 even = ceil_div(pixels(), 2 * ceil_div(pixels(), 2 * most));
    const i64 spacing = ceil_div(even, kEntryMultiple) * kEntryMultiple;
    const i64 blocks = ceil_div(pixels(), spacing), entries = spacing * steps();

    parallel_tasks(blocks * tiles, [&] {
      return [&, patches = Patches(words, shape, entries),
              sums = scratch(entries * width)](i64 task) mutable {
        const i64 tile = task / blocks, group = tile / per_group, column = tile % per_group * width;
        const i64 first = task % blocks * spacing, count = std::min(spacing, pixels() - first);
        const Block block{first,
                          count,
                          group * shape.group_out() + column,
                          std::min(width, shape.group_out() - column),
                          sums,
                          spacing,
                          width};
        if (block.channels <= 0) return;
        patches.gather(group, first, count, steps(), spacing);
        const i64 used = ceil_div(count, kEntryMultiple) * kEntryMultiple;
        for (i64 first_word = 0; first_word < period; first_word += chunk)
          for (i64 word = first_word; word < patch_words; word += period)
            for (i64 t = 0; t < steps(); ++t)
              add_selected_rows({patches.at(word) + t * spacing, entries,
                                 std::min(chunk, patch_words - word), used,
                                 arranged.at(sets > 1 ? t : 0, tile, word), block.at(t, 0), width,
                                 word == 0});
        finish(block);
      };
    });
  }

  static constexpr i64 kEntries = 1024;
};

// `out` is a grid: [T, images, positions, C].
void convolve(View<const Word> words, In arranged, GeometryValues geometry, In scale, In shift,
              In shortcut, bool channels_last, View<float> out) {
  const Convolution conv{words, arranged, Geometry::from(geometry), scale, shift, shortcut};
  prefer_huge_pages(out);
  conv.run([&](const Block block) {
    for (i64 t = 0; t < conv.steps(); ++t) {
      if (channels_last) {
        float* to = out.at(t, 0, block.first_pixel, block.first_channel);
        conv.currents(block, t, [=, stride = out.size[3]](i64 p, i64 c, Vec current) {
          store(to + p * stride + c, current, block.channels - c);
        });
        continue;
      }
      conv.currents(block, t,
                    [&](i64 p, i64 c, Vec current) { store(block.at(t, p) + c, current); });
      const i64 area = out.size[2];
      for (i64 p = 0, count; p < block.pixels; p += count) {
        const i64 pixel = block.first_pixel + p;
        count = std::min(block.pixels - p, area - pixel % area);
        float* to = out.at(t, pixel / area, pixel % area, block.first_channel);
        scatter_columns(block.at(t, p), block.width, count, block.channels,
                        [&](i64 c) { return to + c * area; });
      }
    }
  });
}
UWK_KERNEL(convolve);

// `out` is contiguous, of shape [T, N, H, W, words].
void convolve_and_fire(View<const Word> words, In arranged, GeometryValues geometry, In scale,
                       In shift, In shortcut, RuleValues rule, View<Word> out) {
  const Convolution conv{words, arranged, Geometry::from(geometry), scale, shift, shortcut};
  const i64 pixel_bytes = 4 * out.size[4];
  std::fill_n(out.data, out.numel(), 0);
  conv.run([&](const Block block) {
    const Neuron cell(rule);
    for (i64 t = 0; t < conv.steps(); ++t) {
      auto* to = reinterpret_cast<std::uint8_t*>(out.at(t)) + block.first_pixel * pixel_bytes +
                 block.first_channel / 8;
      // The first step's sums are done with by then, so their place keeps the potentials.
      conv.currents(block, t, [=](i64 p, i64 c, Vec current) {
        float* v = block.at(0, p) + c;
        const Vec charged = cell.charge(t ? load(v) : splat(cell.rest), current);
        store(v, cell.discharge(charged));
        const Word bits = cell.spike_bits(charged) & channel_mask(block.channels - c, 0);
        std::uint8_t* byte = to + p * pixel_bytes + c / 8;
        if constexpr (kLanes < 8)
          *byte |= bits << c % 8;
        else
          std::memcpy(byte, &bits, kLanes / 8);
      });
    }
  });
}
UWK_KERNEL(convolve_and_fire);

}  // namespace uwk::conv
