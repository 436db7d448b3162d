// One vector type for every instruction set. All intrinsics live here, and in lookup/simd.h.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace uwk {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

constexpr int kShortLanes = 2 * kLanes;

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = std::int32_t __attribute__((vector_size(4 * kLanes)));
using ShortVec = std::int16_t __attribute__((vector_size(4 * kLanes)));

#define UWK_INLINE inline __attribute__((always_inline))
#define UWK_INLINE_LAMBDA __attribute__((always_inline))
#define UWK_UNROLL _Pragma("GCC unroll 32")

UWK_INLINE Vec splat(float value) { return value - Vec{}; }

// Keeps the compiler from loading a value again, and from reordering sums until they spill.
template <typename Vector>
UWK_INLINE Vector in_register(Vector value) {
#ifdef __x86_64__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

UWK_INLINE IntVec lane_index() {
  IntVec index;
  for (int lane = 0; lane < kLanes; ++lane) index[lane] = lane;
  return index;
}

UWK_INLINE Vec load(const float* from) {
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

UWK_INLINE void store(float* to, Vec value) { std::memcpy(to, &value, sizeof value); }

// The first `count` lanes (all of them, if there are fewer). The others read as 0.
UWK_INLINE Vec load(const float* from, std::int64_t count) {
  if (count >= kLanes) [[likely]]
    return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(lane_index() < int(count)));
#else
  Vec value{};
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
#endif
}

UWK_INLINE void store(float* to, Vec value, std::int64_t count) {
  if (count >= kLanes) [[likely]]
    return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

enum class Bfloat16 : std::uint16_t {};  // the upper half of a float
using HalfVec = std::uint16_t __attribute__((vector_size(2 * kLanes)));
using BitVec = std::uint32_t __attribute__((vector_size(4 * kLanes)));

UWK_INLINE Vec load(const Bfloat16* from) {
#if defined(__AVX512F__)
  return Vec(BitVec(_mm512_maskz_cvtepu16_epi32(-1, _mm256_loadu_si256((const __m256i*)from)))
             << 16);
#elif defined(__AVX2__)
  return Vec(BitVec(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from))) << 16);
#else
  HalfVec halves;
  std::memcpy(&halves, from, sizeof halves);
  return Vec(__builtin_convertvector(halves, BitVec) << 16);
#endif
}

// Rounds to the nearest, and ties to even.
UWK_INLINE void store(Bfloat16* to, Vec value) {
  const BitVec bits = BitVec(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
  const BitVec upper = (value == value ? rounded : bits) >> 16;
#if defined(__AVX512F__)
  const HalfVec halves = HalfVec(_mm512_maskz_cvtepi32_epi16(-1, __m512i(upper)));
#else
  const HalfVec halves = __builtin_convertvector(upper, HalfVec);
#endif
  std::memcpy(to, &halves, sizeof halves);
}

// 16-bit integers as floats.
UWK_INLINE Vec load(const std::int16_t* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtepi32_ps(
      -1, _mm512_maskz_cvtepi16_epi32(-1, _mm256_loadu_si256((const __m256i*)from)));
#elif defined(__AVX2__)
  return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i*)from)));
#else
  std::int16_t __attribute__((vector_size(2 * kLanes))) narrow;
  std::memcpy(&narrow, from, sizeof narrow);
  return __builtin_convertvector(__builtin_convertvector(narrow, IntVec), Vec);
#endif
}

UWK_INLINE ShortVec load_shorts(const std::int8_t* from) {
  std::int8_t __attribute__((vector_size(2 * kLanes))) narrow;
  std::memcpy(&narrow, from, sizeof narrow);
  return __builtin_convertvector(narrow, ShortVec);
}

// a * b + c, in one rounding where the hardware can.
UWK_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// For each pattern of bits, its lanes as all zeros or all ones. One load is quicker than spreading
// the bits.
template <int kBits>
struct alignas(64) LaneMasks {
  std::int32_t lanes[1 << kBits][kBits] = {};

  constexpr LaneMasks() {
    for (int bits = 0; bits < 1 << kBits; ++bits)
      for (int lane = 0; lane < kBits; ++lane) lanes[bits][lane] = -(bits >> lane & 1);
  }
};

// a + b in the lanes whose bit is set, and a in the others.
UWK_INLINE Vec add_where(std::uint32_t bits, Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_mask_add_ps(a, bits, a, b);
#else
  static constexpr LaneMasks<kLanes> kMasks;
  IntVec mask;
  std::memcpy(&mask, kMasks.lanes[bits % (1 << kLanes)], sizeof mask);
  return a + Vec(IntVec(b) & mask);
#endif
}

UWK_INLINE Vec absolute(Vec x) { return Vec(IntVec(x) & 0x7fffffff); }

// NaN stays NaN.
UWK_INLINE Vec clamp(Vec x, float low, float high) {
  return x < low ? splat(low) : x > high ? splat(high) : x;
}

// For 0 <= x <= 2^23. Adding that much leaves no bit for a fraction.
UWK_INLINE Vec round_half_to_even(Vec x) { return x + 8388608.f - 8388608.f; }

// round(clamp(x, 0, most)) for a small `most`, with 0 for NaN.
UWK_INLINE IntVec whole_numbers(Vec x, float most) {
  x = x > 0 ? x : Vec{};
  return IntVec((x < most ? x : splat(most)) + 8388608.f) & 0xffff;
}

// The first `count` lanes (all of them, if there are fewer), which hold 0 to 255, as bytes.
UWK_INLINE void store_as_bytes(std::uint8_t* to, IntVec value, std::int64_t count) {
  // GCC 12 narrows lane by lane, unless one instruction does it.
  using Narrow = std::uint8_t __attribute__((vector_size(kLanes)));
#if defined(__AVX512F__)
  const Narrow bytes = __builtin_convertvector(value, Narrow);
#elif defined(__AVX2__)
  const __m128i shorts = _mm_packus_epi32(_mm256_castsi256_si128(__m256i(value)),
                                          _mm256_extracti128_si256(__m256i(value), 1));
  const Narrow bytes = Narrow(_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts)));
#elif defined(__aarch64__)
  const int16x4_t shorts = vmovn_s32(value);
  const Narrow bytes = Narrow(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts)))[0]);
#else
  const Narrow bytes = __builtin_convertvector(value, Narrow);
#endif
  if (count >= kLanes) [[likely]]
    std::memcpy(to, &bytes, kLanes);
  else
    std::memcpy(to, &bytes, count);
}

// Without an instruction for dot products of bytes, widening each product would take as long as
// making it. A lane of sums is then two 16-bit halves, until `joined_halves` adds those up.
#if defined(__AVX512VNNI__)
constexpr bool kSumsBytesInHalves = false;
#else
constexpr bool kSumsBytesInHalves = true;
#endif

// Adds to each lane the products of four bytes from 0 to 127 with four signed ones.
UWK_INLINE IntVec add_byte_products(IntVec sums, IntVec small, IntVec signed_bytes) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(small), "v"(signed_bytes));  // GCC would copy sums
  return sums;
#else
#if defined(__AVX512F__)
  const ShortVec pairs = ShortVec(_mm512_maddubs_epi16(__m512i(small), __m512i(signed_bytes)));
#elif defined(__AVX2__)
  const ShortVec pairs = ShortVec(_mm256_maddubs_epi16(__m256i(small), __m256i(signed_bytes)));
#else
  const ShortVec a = ShortVec(small), b = ShortVec(signed_bytes);
  const ShortVec pairs = (a & 255) * (((b & 255) ^ 128) - 128) + (a >> 8) * (b >> 8);
#endif
  return IntVec(in_register(ShortVec(sums) + pairs));
#endif
}

// By shifts, since a multiplication by ones would keep a register from the sums.
UWK_INLINE IntVec joined_halves(IntVec sums) {
  return (IntVec(BitVec(sums) << 16) >> 16) + (sums >> 16);
}

// e^x for x <= 0, to about one unit in the last place. NaN stays NaN.
UWK_INLINE Vec exp_negative(Vec x) {
  constexpr float kRound = 12582912.f;  // adding 1.5 * 2^23 leaves an integer in the low bits
  const Vec shifted = fma(x, splat(1.44269504f), splat(kRound)), n = shifted - kRound;
  const Vec r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  Vec series = splat(1.f / 720);
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f})
    series = fma(series, r, splat(term));
  // Denormal gradients would slow down every kernel that they reach.
  return x < -60.f ? Vec{} : series * Vec((IntVec(shifted) + 127) << 23);
}

// Bit i says whether lane i of a is at least that of b.
UWK_INLINE std::uint32_t bits_at_least(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Vec(a >= b));
#elif defined(__x86_64__)
  return _mm_movemask_ps(Vec(a >= b));
#else
  const IntVec bits = (a >= b) & IntVec{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// Sets bit `first + lane` of digits[place] where that lane's number has that binary digit.
template <int kPlaces>
UWK_INLINE void add_digits(IntVec numbers, int first, std::uint32_t (&digits)[kPlaces]) {
  UWK_UNROLL
  for (int place = 0; place < kPlaces; ++place) {
#if defined(__AVX512F__)
    const std::uint32_t bits =
        _mm512_test_epi32_mask(__m512i(numbers), _mm512_set1_epi32(1 << place));
#else
    const std::uint32_t bits =
        bits_at_least((numbers & 1 << place) != 0 ? splat(1) : Vec{}, splat(1));
#endif
    digits[place] |= bits << first;
  }
}

// The index of the lowest set bit, or 64.
UWK_INLINE std::uint64_t lowest_bit(std::uint64_t bits) {
#if defined(__BMI__)
  return _tzcnt_u64(bits);
#else
  return bits ? __builtin_ctzll(bits) : 64;
#endif
}

UWK_INLINE float sum_lanes(Vec value) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += value[lane];
  return sum;
}

// Lane i comes from lane source(i) of a followed by b.
template <typename Source>
UWK_INLINE Vec shuffle(Vec a, Vec b, Source) {
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Source{}(I)...);
#else
    return __builtin_shuffle(a, b, IntVec{Source{}(I)...});
#endif
  }(std::make_integer_sequence<int, kLanes>{});
}

// a0 b0 a1 b1 ... from the low (Half = 0) or high (Half = 1) halves of a and b.
template <int Half>
UWK_INLINE Vec interleave(Vec a, Vec b) {
  return shuffle(a, b, [](int i) { return Half * kLanes / 2 + i / 2 + i % 2 * kLanes; });
}

UWK_INLINE void transpose(Vec (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Vec next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2]);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// Transposes a matrix whose rows lie `stride` apart. Column c goes to the address to(c).
template <typename To>
UWK_INLINE void scatter_columns(const float* from, std::int64_t stride, std::int64_t rows,
                                std::int64_t columns, To to) {
  for (std::int64_t c = 0; c < columns; c += kLanes)
    for (std::int64_t r = 0; r < rows; r += kLanes) {
      Vec block[kLanes];
      for (int i = 0; i < kLanes; ++i)
        block[i] = r + i < rows ? load(from + (r + i) * stride + c, columns - c) : Vec{};
      transpose(block);
      for (int i = 0; i < kLanes && c + i < columns; ++i) store(to(c + i) + r, block[i], rows - r);
    }
}

}  // namespace uwk
