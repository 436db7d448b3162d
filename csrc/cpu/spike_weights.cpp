// Between PyTorch's order of weights and the spike convolution's.
#include <memory>

#include "cpu/core.h"
#include "cpu/patches.h"
#include "cpu/select_rows.h"

namespace uwk::conv {

// For each of an output's weights [in, kh, kw], its bit in a patch.
inline std::vector<i64> patch_bits(const Geometry& g) {
  std::vector<i64> bits;
  for (i64 channel = 0; channel < g.group_in(); ++channel)
    for (i64 tap = 0; tap < g.taps(); ++tap) bits.push_back(tap * g.group_in() + channel);
  return bits;
}

// The geometry that rows are added in. Patches are gathered in bytes and spikes leave in 16 bits,
// so as few groups are joined as make their widths multiples of 8 and of 16.
Geometry rows_geometry(Geometry shape) {
  if (shape.is_depthwise()) return shape;
  i64 joined = 1;
  while (joined < shape.groups && (shape.groups % joined || shape.group_in() * joined % 8 ||
                                   shape.group_out() * joined % 16))
    ++joined;
  shape.groups /= joined;
  return shape;
}

// That of arranged weights. `SpikeSums` describes it.
std::vector<i64> arranged_shape(i64 sets, GeometryValues geometry, bool integers) {
  const auto g = Geometry::from(geometry);
  if (g.is_depthwise()) return {sets, g.taps(), ceil_div(g.groups, 16) * 16};
  const auto [tiles, words, width] = tiling(geometry, integers);
  return {sets, g.groups * tiles, words, kRowsPerWord, width};
}

// From contiguous [sets, out, in, kh, kw].
void arrange_weights(View<const float> weight, GeometryValues geometry, View<float> arranged) {
  const auto g = Geometry::from(geometry);
  if (g.is_depthwise()) {
    std::fill_n(arranged.data, arranged.numel(), 0.f);
    for (i64 set = 0; set < weight.size[0]; ++set)
      scatter_columns(weight.at(set), g.taps(), g.groups, g.taps(),
                      [&](i64 tap) { return arranged.at(set, tap); });
    return;
  }
  const i64 tiles = arranged.size[1], per_group = tiles / g.groups, width = arranged.size[4];
  const i64 columns = g.group_in() * g.taps(), rows = arranged.size[2] * kRowsPerWord;
  auto row_of = patch_bits(g);
  for (i64& bit : row_of) bit += bit / 64;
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

// `convolve` with weights in PyTorch's order, for a call in training. `bias` is [1 or T, C], and
// `out` is [T, N, C, H, W], dense in either layout.
void arrange_and_convolve(Digits x, In weight, In bias, GeometryValues geometry, i64 threads,
                          View<float> out) {
  const std::vector<i64> size = arranged_shape(weight.size[0], geometry, false);
  std::vector<i64> stride(size.size(), 1);
  for (i64 dim = size.size() - 1; dim > 0; --dim) stride[dim - 1] = stride[dim] * size[dim];
  const auto memory = std::make_unique_for_overwrite<Vec[]>(size[0] * stride[0] / kLanes);
  float* const arranged = reinterpret_cast<float*>(memory.get());
  const int ndim = size.size();
  arrange_weights(weight, geometry, {arranged, size.data(), stride.data(), ndim});

  const i64 steps = out.size[0], images = out.size[1], channels = out.size[2],
            area = out.size[3] * out.size[4];
  const bool channels_last = channels == 1 || out.stride[2] == 1;
  const i64 grid_size[] = {steps, channels_last ? 1 : images, channels_last ? images * area : area,
                           channels};
  const i64 grid_stride[] = {images * channels * area, channels * area,
                             channels_last ? channels : 1, channels_last ? 1 : area};
  const i64 shift_stride[] = {bias && bias.size[0] > 1 ? channels : 0, 1};
  convolve(x, {arranged, size.data(), stride.data(), ndim}, {}, geometry, threads, {},
           {bias.data, bias.size, shift_stride, 2}, {}, channels_last,
           {out.data, grid_size, grid_stride, 4});
}

// Adds up the shares of [shares, sets, groups * tiles, patch bits, width] into [sets, out, in, kh,
// kw].
void collect_gradient(View<const float> partial, GeometryValues geometry, View<float> out) {
  const auto g = Geometry::from(geometry);
  const i64 tiles = partial.size[2], per_group = tiles / g.groups, width = partial.size[4];
  const auto bits = patch_bits(g);
  const i64 columns = bits.size(), squares = ceil_div(columns, kLanes);
  prefer_huge_pages(out);
  parallel_for(out.size[0] * tiles * squares, 1024 / width, [&](i64 begin, i64 end) {
    alignas(Vec) float rows[kLanes * kMostVectors * kLanes];
    for (i64 task = begin; task < end; ++task) {
      const i64 set = task / squares / tiles, tile = task / squares % tiles;
      const i64 column = task % squares * kLanes, count = std::min<i64>(kLanes, columns - column);
      for (i64 r = 0; r < count; ++r)
        for (i64 c = 0; c < width; c += kLanes) {
          Vec sum{};
          for (i64 share = 0; share < partial.size[0]; ++share)
            sum += load(partial.at(share, set, tile, bits[column + r], c));
          store(rows + r * width + c, sum);
        }
      const i64 first = tile % per_group * width;
      float* const to = out.at(set, tile / per_group * g.group_out() + first) + column;
      scatter_columns(rows, width, count, std::min(width, g.group_out() - first),
                      [&](i64 c) { return to + c * columns; });
    }
  });
}

}  // namespace uwk::conv
