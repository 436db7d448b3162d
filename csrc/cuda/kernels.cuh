// Packing, unpacking and the denoiser. Both nvcc and NVRTC compile this file, so the entry points
// have C names and only 64-bit parameters. Grids may be cut short in y and z.
#include "bits.h"

#ifndef __CUDACC_RTC__
#undef NDEBUG
#include <cassert>
#endif

namespace uwk {

using i64 = long long;

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Bundle {
  T item[kCount];
};

// GPU registers have 32 bits, and arithmetic on anything narrower takes twice the instructions.
template <typename Bits>
using Wide = decltype(Bits() + 0u);

// Adjacent spikes that are loaded and stored together, and held in whole registers.
template <typename Bits, int kCount>
struct Spikes {
  static constexpr int kWidth = 8 * sizeof(Bits), kPerUnit = sizeof(Wide<Bits>) / sizeof(Bits);
  using Units = Bundle<Wide<Bits>, (kCount + kPerUnit - 1) / kPerUnit>;
  Units units = {};

  __device__ void load(const Bits* from) {
    if (kCount == 1)
      units.item[0] = *from;
    else
      units = *reinterpret_cast<const Units*>(from);
  }

  __device__ void store(Bits* to) const {
    if (kCount == 1)
      *to = units.item[0];
    else
      *reinterpret_cast<Units*>(to) = units;
  }

  // Spike i into its bit of `word`, or out of it.
  template <bool kPack>
  __device__ void convert(int i, Encoding<Wide<Bits>> encoding, Word& word, int bit,
                          Wide<Bits>& fault) {
    Wide<Bits>& unit = units.item[i / kPerUnit];
    const int shift = i % kPerUnit * kWidth;
    if (kPack) {
      const Wide<Bits> value = unit >> shift & ~Wide<Bits>() >> (8 * sizeof(unit) - kWidth);
      word |= encoding.to_bit(value) << bit;
      fault |= encoding.fault(value);
    } else {
      unit |= encoding.from_bit(word, bit) << shift;
    }
  }
};

// Spikes of shape [steps, images, positions, channels], and their contiguous words.
template <typename Bits>
struct Grid {
  Word* words;
  Bits* spikes;
  i64 steps, images, positions, channels;
  i64 step_stride, image_stride, position_stride, channel_stride;
  Encoding<Wide<Bits>> encoding;

  __device__ i64 word_count() const { return (channels + 31) / 32; }
};

constexpr int kRowsPerThread = 4;

// Aligned channels-last spikes: a thread moves 8 channels, one byte of bits, at several positions.
template <bool kPack, typename Bits>
__device__ void convert_rows(Grid<Bits> g) {
  const i64 bytes = 4 * g.word_count();
  const i64 first = i64(blockIdx.x) * blockDim.y * kRowsPerThread + threadIdx.y;
  for (i64 t = blockIdx.z; t < g.steps; t += gridDim.z) {
    for (i64 byte = blockIdx.y * blockDim.x + threadIdx.x; byte < bytes;
         byte += gridDim.y * blockDim.x) {
      auto* bits = reinterpret_cast<unsigned char*>(g.words) + t * g.positions * bytes + byte;
      Bits* spikes = g.spikes + t * g.step_stride + 8 * byte;
      const bool real = 8 * byte < g.channels;
      Spikes<Bits, 8> values[kRowsPerThread];
      Word packed[kRowsPerThread] = {};
#pragma unroll
      for (int row = 0; row < kRowsPerThread; ++row) {
        const i64 p = first + row * blockDim.y;
        if (p >= g.positions || !real) continue;
        if (kPack)
          values[row].load(spikes + p * g.position_stride);
        else
          packed[row] = bits[p * bytes];
      }
      Wide<Bits> not_0_or_1 = 0;
#pragma unroll
      for (int row = 0; row < kRowsPerThread; ++row) {
        const i64 p = first + row * blockDim.y;
        for (int bit = 0; bit < 8; ++bit)
          values[row].template convert<kPack>(bit, g.encoding, packed[row], bit, not_0_or_1);
        if (p >= g.positions) continue;
        if (kPack)
          bits[p * bytes] = packed[row];
        else if (real)
          values[row].store(spikes + p * g.position_stride);
      }
      assert(!not_0_or_1 && "uwkernels: expected spikes of 0 or 1");
    }
  }
}

// Planes of one channel each: a thread moves one word at each of kSpan adjacent positions. A span
// of 1 serves any strides; a longer one needs positions to be contiguous and aligned.
template <bool kPack, typename Bits, int kSpan>
__device__ void convert_planes(Grid<Bits> g) {
  const i64 sites = g.images * g.positions, count = g.word_count();
  const i64 site = (i64(blockIdx.x) * blockDim.x + threadIdx.x) * kSpan;
  if (site >= sites) return;
  const i64 offset = site / g.positions * g.image_stride + site % g.positions * g.position_stride;
  for (i64 t = blockIdx.z; t < g.steps; t += gridDim.z) {
    for (i64 index = blockIdx.y * blockDim.y + threadIdx.y; index < count;
         index += gridDim.y * blockDim.y) {
      Word* words = g.words + (t * sites + site) * count + index;
      Bits* spikes = g.spikes + t * g.step_stride + offset + 32 * index * g.channel_stride;
      const int bits = min(32ll, g.channels - 32 * index);
      Word packed[kSpan] = {};
      Wide<Bits> not_0_or_1 = 0;
      for (int i = 0; i < kSpan && !kPack; ++i) packed[i] = words[i * count];
#pragma unroll 1
      for (int first = 0; first < bits; first += 8, spikes += 8 * g.channel_stride) {
        Spikes<Bits, kSpan> values[8];
        for (int bit = 0; bit < 8; ++bit)
          if (kPack && first + bit < bits) values[bit].load(spikes + bit * g.channel_stride);
        for (int i = 0; i < kSpan; ++i) {
          Word byte = kPack ? 0 : packed[i] >> first;
          for (int bit = 0; bit < 8; ++bit)
            values[bit].template convert<kPack>(i, g.encoding, byte, bit, not_0_or_1);
          if (kPack) packed[i] |= byte << first;
        }
        for (int bit = 0; bit < 8; ++bit)
          if (!kPack && first + bit < bits) values[bit].store(spikes + bit * g.channel_stride);
      }
      for (int i = 0; i < kSpan && kPack; ++i) words[i * count] = packed[i];
      assert(!not_0_or_1 && "uwkernels: expected spikes of 0 or 1");
    }
  }
}

// A warp walks down 32 columns, and each pass runs one row behind the pass before. Neighbours
// come by shuffle, so the three outer lanes on each side are only a halo.
template <int kWords>
__device__ void denoise(const Word* words, Word* out, i64 images, int height, int width, int count,
                        i64 channels, int rows) {
  using Words = Bundle<Word, kWords>;
  constexpr int kHalo = 3, kColumns = 32 - 2 * kHalo, kAhead = 4;
  const int lane = threadIdx.x, warp = blockIdx.x * blockDim.y + threadIdx.y;
  const int bundles = count / kWords, bundle = warp % bundles;
  const int x = warp / bundles * kColumns + lane - kHalo;
  if (x - lane + kHalo >= width) return;
  const bool in_row = 0 <= x && x < width;
  const bool writes = in_row && kHalo <= lane && lane < 32 - kHalo;
  const i64 pitch = i64(width) * bundles;

  for (i64 image = blockIdx.z; image < images; image += gridDim.z) {
    const i64 column = image * height * pitch + i64(x) * bundles + bundle;
    for (int top = blockIdx.y * rows; top < height; top += gridDim.y * rows) {
      const int bottom = min(top + rows, height);
      Triple above[3][kWords] = {}, row[3][kWords] = {};
      for (int first = top - kHalo; first < bottom + kHalo; first += kAhead) {
        Words values[kAhead] = {};
#pragma unroll
        for (int i = 0; i < kAhead; ++i)
          if (in_row && unsigned(first + i) < height)
            values[i] = reinterpret_cast<const Words*>(words)[column + (first + i) * pitch];
#pragma unroll
        for (int i = 0; i < kAhead; ++i) {
#pragma unroll
          for (int pass = 0; pass < 3; ++pass) {
            const bool inside = in_row && unsigned(first + i - pass) < height;
#pragma unroll
            for (int w = 0; w < kWords; ++w) {
              const Word middle = inside ? values[i].item[w] : denoise_border(pass);
              const Triple below = {__shfl_up_sync(~0u, middle, 1), middle,
                                    __shfl_down_sync(~0u, middle, 1)};
              values[i].item[w] = denoise_word(pass, above[pass][w], row[pass][w], below);
              above[pass][w] = row[pass][w];
              row[pass][w] = below;
            }
          }
          const int y = first + i - kHalo;
          values[i].item[kWords - 1] &= channel_mask(channels, (bundle + 1) * kWords - 1);
          if (writes && top <= y && y < bottom)
            reinterpret_cast<Words*>(out)[column + y * pitch] = values[i];
        }
      }
    }
  }
}

#define UWK_CONVERT(name, Bits, ...)                                                               \
  extern "C" __global__ void name(Word* words, Bits* spikes, i64 steps, i64 images, i64 positions, \
                                  i64 channels, i64 s0, i64 s1, i64 s2, i64 s3, i64 one,           \
                                  i64 magnitude) {                                                 \
    const Encoding<Wide<Bits>> encoding = {Wide<Bits>(one), Wide<Bits>(magnitude)};                \
    __VA_ARGS__({words, spikes, steps, images, positions, channels, s0, s1, s2, s3, encoding});    \
  }

#define UWK_CONVERTERS(bytes, Bits)                                        \
  UWK_CONVERT(pack_rows_##bytes, Bits, convert_rows<true, Bits>)           \
  UWK_CONVERT(unpack_rows_##bytes, Bits, convert_rows<false, Bits>)        \
  UWK_CONVERT(pack_planes_##bytes, Bits, convert_planes<true, Bits, 4>)    \
  UWK_CONVERT(unpack_planes_##bytes, Bits, convert_planes<false, Bits, 4>) \
  UWK_CONVERT(pack_any_##bytes, Bits, convert_planes<true, Bits, 1>)       \
  UWK_CONVERT(unpack_any_##bytes, Bits, convert_planes<false, Bits, 1>)

UWK_CONVERTERS(1, unsigned char)
UWK_CONVERTERS(2, unsigned short)
UWK_CONVERTERS(4, unsigned int)
UWK_CONVERTERS(8, unsigned long long)

#define UWK_DENOISE(n)                                                                         \
  extern "C" __global__ void denoise_##n(const Word* words, Word* out, i64 images, i64 height, \
                                         i64 width, i64 count, i64 channels, i64 rows) {       \
    denoise<n>(words, out, images, height, width, count, channels, rows);                      \
  }

UWK_DENOISE(1)
UWK_DENOISE(2)

}  // namespace uwk
