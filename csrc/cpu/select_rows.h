// The inner loop of the spike convolution: add up the rows of floats that set bits select.
#pragma once

#include <array>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace uwk::conv {

constexpr i64 kRowsPerWord = 65;  // one for each bit, then zeros: what a word of 0 selects
constexpr int kMostVectors = 8;
constexpr i64 kEntryMultiple = 4;

// How many words' rows of this width fit in the L1 cache together.
inline i64 words_in_cache(i64 width) { return std::max<i64>(128 / width, 1); }

// sums[e] += rows[w][b] for every bit b set in bits[w][e].
struct Selection {
  const std::uint64_t* bits;
  i64 bits_stride, words;
  i64 entries;  // a multiple of kEntryMultiple
  const float* rows;
  float* sums;
  i64 width;  // of rows and sums
  bool from_zero;
  // With these higher digits, laid out as `bits`, each row counts as often as its number says.
  const std::uint64_t *twos = nullptr, *fours = nullptr;
};

// Spells out the 64 numbers whose digits are at this index, and returns which of them are not 0.
UWK_INLINE std::uint64_t spell_numbers(const Selection& s, i64 index, float* numbers) {
  const std::uint64_t ones = s.bits[index], twos = s.twos[index],
                      fours = s.fours ? s.fours[index] : 0;
  UWK_UNROLL
  for (int bit = 0; bit < 64; bit += kLanes) {
    const Vec low = add_where(twos >> bit, add_where(ones >> bit, Vec{}, splat(1)), splat(2));
    store(numbers + bit, add_where(fours >> bit, low, splat(4)));
  }
  return ones | twos | fours;
}

// Narrow rows leave registers free, and a loop's end is hard to predict. So several entries go
// through the loop together until all are done.
template <typename V, int kVectors, bool kWhole, bool kCounted,
          int kTogether = (kVectors <= 2   ? 4
                           : kVectors <= 4 ? 2
                                           : 1)>
void add_columns(const Selection s, i64 column) {
  const i64 width = kWhole ? kVectors * kLanes : s.width;
  for (i64 entry = 0; entry < s.entries; entry += kTogether) {
    float* const out = s.sums + entry * width + column;
    Vec sums[kTogether][kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kTogether * kVectors; ++i)
      sums[i / kVectors][i % kVectors] =
          s.from_zero ? Vec{} : load(out + i / kVectors * width + i % kVectors * kLanes);

    const i64 words = kVectors * kLanes > 64 ? 1 : s.words;  // as words_in_cache says
    for (i64 word = 0; word < words; ++word) {
      const float* const rows = s.rows + word * kRowsPerWord * width + column;
      std::uint64_t bits[kTogether], left = 0;
      alignas(Vec) float numbers[kTogether][64 + kLanes];
#pragma GCC unroll 4
      for (int e = 0; e < kTogether; ++e) {
        const i64 index = word * s.bits_stride + entry + e;
        left |= bits[e] = kCounted ? spell_numbers(s, index, numbers[e]) : s.bits[index];
        if (kCounted) numbers[e][64] = 0;
      }
#pragma GCC unroll 1
      while (left) {
        left = 0;
#pragma GCC unroll 4
        for (int e = 0; e < kTogether; ++e) {
          const std::uint64_t bit = lowest_bit(bits[e]);
          const float* row = rows + bit * width;
          asm("" : "+r"(row));  // one address, not an indexed one for each vector
          left |= bits[e] &= bits[e] - 1;
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v)
            sums[e][v] = kCounted ? fma(splat(numbers[e][bit]), load(row + v * kLanes), sums[e][v])
                                  : Vec(V(sums[e][v]) + V(load(row + v * kLanes)));
        }
      }
    }

#pragma GCC unroll 16
    for (int i = 0; i < kTogether * kVectors; ++i)
      store(out + i / kVectors * width + i % kVectors * kLanes, sums[i / kVectors][i % kVectors]);
  }
}

// With V = ShortVec, each float's place holds two 16-bit integers, and there is one digit.
template <typename V = Vec, bool kCounted = false>
void add_selected_rows(const Selection& s) {
  if constexpr (!kCounted && std::is_same_v<V, Vec>)
    if (s.twos) return add_selected_rows<V, true>(s);
  static constexpr auto kByVectors = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&add_columns<V, I + 1, true, kCounted>...};
  }(std::make_integer_sequence<int, kMostVectors>{});
  if (s.width <= kMostVectors * kLanes) return kByVectors[s.width / kLanes - 1](s, 0);
  // Weights that were arranged on a CPU with wider vectors.
  for (i64 column = 0; column < s.width; column += 16)
    add_columns<V, 16 / kLanes, false, kCounted>(s, column);
}

}  // namespace uwk::conv
