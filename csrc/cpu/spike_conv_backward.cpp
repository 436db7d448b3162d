// The weight gradient. It is as sparse as the forward pass: with the patches' bits transposed,
// each weight adds up the rows of the output's gradient at which its input fired.
#include "cpu/patches.h"
#include "cpu/select_rows.h"

namespace uwk::conv {

// Swaps ever smaller blocks across the diagonal of a 64 x 64 matrix of bits.
template <int kHalf = 32>
UWK_INLINE void transpose_bits(u64* rows) {
  constexpr u64 kLow = ~u64{0} / ((u64{1} << kHalf) + 1);
  for (int block = 0; block < 64; block += 2 * kHalf)
    for (int i = block; i < block + kHalf; ++i) {
      const u64 moved = (rows[i] >> kHalf ^ rows[i + kHalf]) & kLow;
      rows[i] ^= moved << kHalf;
      rows[i + kHalf] ^= moved;
    }
  if constexpr (kHalf > 1) transpose_bits<kHalf / 2>(rows);
}

// `grad` is contiguous, of shape [T, N, H, W, C]. Each share of the pixels is added into its own
// part of `partial`, of shape [shares, sets, groups * tiles, patch bits, width].
void weight_gradient(View<const float> grad, View<const Word> words, GeometryValues geometry,
                     View<float> partial) {
  const auto g = Geometry::from(geometry);
  const i64 shares = partial.size[0], sets = partial.size[1], tiles = partial.size[2];
  const i64 width = partial.size[4], per_group = tiles / g.groups;
  const i64 pixels = grad.numel() / g.out_channels / sets, share = ceil_div(pixels, shares);
  const i64 span = 64 * words_in_cache(width);

  parallel_tasks(shares * sets * tiles, [&] {
    const i64 floats = span / 64 * kRowsPerWord * width;
    float* const rows = scratch(floats);
    std::fill_n(rows, floats, 0.f);
    return [&, rows, patches = Patches(words, g, span)](i64 task) mutable {
      const i64 tile = task % tiles, set = task / tiles % sets, part = task / tiles / sets;
      const i64 group = tile / per_group, column = tile % per_group * width;
      const i64 channels = std::min(width, g.group_out() - column);
      const i64 end = set * pixels + std::min((part + 1) * share, pixels);
      for (i64 first = set * pixels + part * share; first < end; first += span) {
        const i64 count = std::min(span, end - first), blocks = ceil_div(count, 64);
        for (i64 p = 0; p < count; ++p) {
          const float* from =
              grad.data + (first + p) * g.out_channels + group * g.group_out() + column;
          float* to = rows + (p / 64 * kRowsPerWord + p % 64) * width;
          for (i64 c = 0; c < channels; c += kLanes) store(to + c, load(from + c, channels - c));
        }
        patches.gather(group, first, count, 1, 0);
        for (i64 word = 0; word < g.patch_words(); ++word) {
          u64* bits = patches.at(word);
          std::fill(bits + count, bits + 64 * blocks, 0);
          for (i64 block = 0; block < blocks; ++block) transpose_bits(bits + 64 * block);
          add_selected_rows(
              {bits, 64, blocks, 64, rows, partial.at(part, set, tile, 64 * word), width, false});
        }
        // A gather leaves alone the bytes past the patch's end, which now hold transposed bits.
        std::fill_n(patches.at(g.patch_words() - 1), span, 0);
      }
    };
  });
}
UWK_KERNEL(weight_gradient);

}  // namespace uwk::conv
