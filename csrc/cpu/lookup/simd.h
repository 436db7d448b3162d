// The vectors of the lookup convolution. Pixels lie across the lanes, and a byte holds the spikes
// of four channels. One shuffle then finds, for every byte, the sum of the weights that it selects.
#pragma once

#include <algorithm>

#include "bits.h"
#include "cpu/simd.h"

namespace uwk::lookup {

using Bytes = std::uint8_t __attribute__((vector_size(4 * kLanes)));

UWK_INLINE Bytes load_bytes(const void* from) {
  Bytes value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// `count` words that lie `hop` apart, and zeros after them. A kHop of 0 stands for any.
template <int kHop>
UWK_INLINE IntVec load_every(const Word* words, int hop, int count) {
  if constexpr (kHop == 1) {
    return IntVec(load(reinterpret_cast<const float*>(words), std::max(count, 0)));
  } else if constexpr (kHop > 1) {
    const int halves = 2 * count - 1;  // so that nothing is read beyond the last word
    const IntVec low = load_every<kHop / 2>(words, 0, halves);
    const IntVec high = load_every<kHop / 2>(words + kHop / 2 * kLanes, 0, halves - kLanes);
    return IntVec(shuffle(Vec(low), Vec(high), [](int lane) { return 2 * lane; }));
  }
#if defined(__AVX512F__)
  const auto index = __m512i(lane_index() * hop);
  return IntVec(_mm512_mask_i32gather_epi32(__m512i{}, (1u << count) - 1, index, words, 4));
#else
  IntVec found{};
  for (int lane = 0; lane < count; ++lane) found[lane] = words[lane * hop];
  return found;
#endif
}

#if defined(__AVX512VBMI__) && defined(__AVX512VNNI__)

// A table has 64 entries here, so it serves four bytes of a pixel, and a dot product adds those up.
constexpr bool kIsAvailable = true;
using Cell = std::uint32_t;  // a pixel's part of one plane

// Stores the cells of one plane, whose channels are the lowest bits of each lane.
UWK_INLINE void store_cells(Cell* to, IntVec bits) {
  const auto nibbles = _mm512_set1_epi64(0x2c2824200c080400);
  const IntVec spread = IntVec(_mm512_maskz_multishift_epi64_epi8(-1, nibbles, __m512i(bits)));
  const IntVec cells = (spread & 0x0f0f0f0f) | 0x30201000;  // each byte's quarter of the table
  std::memcpy(to, &cells, sizeof cells);
}

UWK_INLINE Bytes load_table(const void* from) { return load_bytes(from); }
UWK_INLINE Bytes look_up(Bytes table, Bytes index) {
  return Bytes(_mm512_maskz_permutexvar_epi8(-1, __m512i(index), __m512i(table)));
}

// The sums of many vectors of bytes, for each pixel.
struct Total {
  IntVec sums;

  UWK_INLINE Total plus(Bytes bytes) const {
    // In assembly, since GCC 12 copies the sums to another register and back for the intrinsic.
    IntVec result = sums;
    asm("vpdpbusd %2, %1, %0" : "+v"(result) : "v"(bytes), "v"(Bytes{} + 1));
    return {result};
  }
  UWK_INLINE IntVec part(int) const { return sums; }
};

#else

#if defined(__AVX2__) || defined(__aarch64__)
constexpr bool kIsAvailable = true;
#else
constexpr bool kIsAvailable = false;  // SSE2 cannot shuffle bytes
#endif
using Cell = std::uint8_t;

UWK_INLINE void store_cells(Cell* to, IntVec bits) { store_as_bytes(to, bits & 15, kLanes); }

UWK_INLINE Bytes load_table(const void* from) {
#if defined(__AVX512F__)
  return Bytes(
      _mm512_maskz_broadcast_i32x4(-1, _mm_loadu_si128(static_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
  return Bytes(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(from))));
#else
  return load_bytes(from);
#endif
}

UWK_INLINE Bytes look_up(Bytes table, Bytes index) {
#if defined(__AVX512F__)
  return Bytes(_mm512_shuffle_epi8(__m512i(table), __m512i(index)));
#elif defined(__AVX2__)
  return Bytes(_mm256_shuffle_epi8(__m256i(table), __m256i(index)));
#elif defined(__aarch64__)
  return vqtbl1q_u8(table, index);
#else
  for (int lane = 0; lane < 16; ++lane) index[lane] = table[index[lane]];
  return index;
#endif
}

// `mixed` sums pairs of bytes as one number. Taking `odd` out of it leaves the even bytes' sums.
struct Total {
  using Shorts = std::uint16_t __attribute__((vector_size(4 * kLanes)));
  Shorts mixed, odd;

  UWK_INLINE Total plus(Bytes bytes) const {
    return {mixed + Shorts(bytes), odd + (Shorts(bytes) >> 8)};
  }
  // Lane i is the sum for pixel 4 i + `which`.
  UWK_INLINE IntVec part(int which) const {
    const IntVec pairs = IntVec(which % 2 ? odd : mixed - (odd << 8));
    return (which < 2 ? pairs : pairs >> 16) & 0xffff;
  }
};

#endif

constexpr int kCellChannels = 4 * sizeof(Cell), kTableBytes = 16 * sizeof(Cell);
constexpr int kVectorCells = sizeof(Bytes) / sizeof(Cell);
constexpr int kParts = kVectorCells / kLanes;  // of a Total

// A tile of so many outputs and vectors of pixels fills the registers.
constexpr int kOutputs = 4, kColumns = kLanes == 8 ? 2 : kParts == 1 ? 5 : 4;

}  // namespace uwk::lookup
