// The other inner loop of the spike convolution. A table holds the sum of every subset of five or
// six rows, so that one addition serves that many bits, at any firing rate and with no branch.
#pragma once

#include <array>
#include <bit>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace uwk::conv {

// A pass takes 32 bits, in fields of these sizes. Its tables then fill 32 KB, and stay in L1.
constexpr std::array kFields = {6, 6, 5, 5, 5, 5};
constexpr int kLineVectors = 16 / kLanes;  // in a cache line; a strip of sums is one line or two

constexpr int first_bit(int field) { return field ? first_bit(field - 1) + kFields[field - 1] : 0; }
constexpr int first_row(int field) {
  return field ? first_row(field - 1) + (1 << kFields[field - 1]) : 0;
}

// Strings of bits: word w of entry e is words[w * stride + e].
struct BitStrings {
  const std::uint64_t* words;
  i64 stride, entries;
};

template <typename V, int kVectors>
class SubsetSums {
 public:
  // row(bit, v) is vector v of the row that a bit selects.
  template <typename Row>
  UWK_INLINE void fill(Row row) {
    for (int field = 0, bit = 0; field < int(kFields.size()); ++field) {
      V(*const table)[kVectors] = rows_ + first_row(field);
      for (int v = 0; v < kVectors; ++v) table[0][v] = V{};
      for (int size = 1; size < 1 << kFields[field]; size *= 2, ++bit) {
        V added[kVectors];
        for (int v = 0; v < kVectors; ++v) added[v] = row(bit, v);
        for (int i = 0; i < size; ++i)
          for (int v = 0; v < kVectors; ++v) table[size + i][v] = table[i][v] + added[v];
      }
    }
  }

  template <bool kFromZero>
  __attribute__((noinline)) void add(const BitStrings strings, i64 pass, V* sums) const {
    const char* from = reinterpret_cast<const char*>(strings.words + pass / 2 * strings.stride);
    from += pass % 2 * 4;
#pragma GCC unroll 2
    for (i64 entry = 0; entry < strings.entries; ++entry, from += 8, sums += kVectors) {
      std::uint32_t bits;
      std::memcpy(&bits, from, sizeof bits);
      [&]<int... F>(std::integer_sequence<int, F...>) {
        const V* const chosen[] = {select<F>(bits)...};
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          const V sum = (... + chosen[F][v]);
          sums[v] = kFromZero ? sum : sums[v] + sum;
        }
      }(std::make_integer_sequence<int, kFields.size()>{});
    }
  }

 private:
  template <int kField>
  UWK_INLINE const V* select(std::uint32_t bits) const {
    // One rotation and one mask give the offset in bytes.
    constexpr int kScale = std::countr_zero(sizeof rows_[0]), kFirst = first_row(kField);
    constexpr int kTurn = (first_bit(kField) - kScale) & 31;
    constexpr std::uint32_t kMask = ((1 << kFields[kField]) - 1) << kScale;
    const char* row = reinterpret_cast<const char*>(rows_) + (std::rotr(bits, kTurn) & kMask);
    asm("" : "+r"(row));  // one address, not an indexed one for each vector
    return reinterpret_cast<const V*>(row) + kFirst * kVectors;
  }

  alignas(64) V rows_[first_row(kFields.size())][kVectors];
};

// sums[e] += row(b, v) for each bit b that is set in the first passes of entry e.
template <int kVectors, typename V, typename Row>
void add_by_tables(BitStrings strings, i64 passes, Row row, V* sums, bool from_zero) {
  SubsetSums<V, kVectors> tables;
  for (i64 pass = 0; pass < passes; ++pass) {
    tables.fill([&](int bit, int v) { return row(32 * pass + bit, v); });
    if (from_zero && pass == 0)
      tables.template add<true>(strings, pass, sums);
    else
      tables.template add<false>(strings, pass, sums);
  }
}

// Calls body.template operator()<vectors>(column) for each strip of a row of `width` elements.
template <i64 kPerLine, typename Body>
void for_each_strip(i64 width, Body body) {
  i64 column = 0;
  for (; width - column > kPerLine; column += 2 * kPerLine)
    body.template operator()<2 * kLineVectors>(column);
  if (column < width) body.template operator()<kLineVectors>(column);
}

}  // namespace uwk::conv
