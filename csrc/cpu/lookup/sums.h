// The inner loop of the lookup convolution.
#pragma once

#include "cpu/lookup/tables.h"

namespace uwk::lookup {

// Walks along a tile's lookups, for kWidth vectors of pixels.
template <int kWidth>
struct Cursor {
  const Tables* tables;
  const std::int32_t* places;
  const Cell* cells;            // the first pixel's, in the first plane and at the first tap
  const std::int32_t* offsets;  // from there, for each place

  // Calls take(output * kWidth + column, the bytes found), and moves on.
  template <typename Take>
  UWK_INLINE void next(Take take) {
    const Cell* const from = cells + offsets[*places++];
    Bytes index[kWidth];
    UWK_UNROLL
    for (int c = 0; c < kWidth; ++c) index[c] = in_register(load_bytes(from + c * kVectorCells));
    UWK_UNROLL
    for (int o = 0; o < kOutputs; ++o) {
      const Bytes table = in_register(load_table(tables->entries[o]));
      UWK_UNROLL
      for (int c = 0; c < kWidth; ++c) take(o * kWidth + c, look_up(table, index[c]));
    }
    ++tables;
  }
};

// Sums so many runs, of which there is at least one. The totals are in memory, which leaves the
// registers to the bytes.
template <int kWidth>
UWK_INLINE void sum_runs(Cursor<kWidth>& cursor, const std::int32_t* runs, i64 count,
                         Total* totals) {
  constexpr int kCount = kOutputs * kWidth;
  i64 run = 0;
  do {
    Bytes partial[kCount];
    cursor.next([&](int i, Bytes found) __attribute__((always_inline)) { partial[i] = found; });
    for (int left = runs[run]; --left;)
      cursor.next([&](int i, Bytes found) __attribute__((always_inline)) {
        partial[i] = in_register(partial[i] + found);
      });
    UWK_UNROLL
    for (int i = 0; i < kCount; ++i) totals[i] = totals[i].plus(partial[i]);
    asm volatile("" ::: "memory");
  } while (++run < count);
}

// Sets sums[(output * kWidth + column) * kParts + part].
template <int kWidth, typename Register = Total>
__attribute__((noinline)) void sum_tile(const Tile& tile, const Cell* cells,
                                        const std::int32_t* offsets, IntVec* sums) {
  constexpr int kCount = kOutputs * kWidth;
  Cursor<kWidth> cursor{tile.tables.data(), tile.places.data(), cells, offsets};
  const i64 runs = tile.runs.size();
  if constexpr (kParts == 1) {  // a total is one register, and so faster than a run of bytes
    Register totals[kCount];
    UWK_UNROLL
    for (int i = 0; i < kCount; ++i) totals[i] = Register{IntVec{} + tile.least[i / kWidth]};
    for (const Tables* end = cursor.tables + tile.tables.size(); cursor.tables < end;)
      cursor.next([&](int i, Bytes found)
                      __attribute__((always_inline)) { totals[i] = totals[i].plus(found); });
    UWK_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] = totals[i].part(0);
  } else if (runs == 0) {
    std::fill_n(sums, kCount * kParts, IntVec{});
  } else {
    constexpr i64 kMostRuns = 256;  // whose sums fit in 16 bits
    for (i64 first = 0; first < runs; first += kMostRuns) {
      Total totals[kCount];
      UWK_UNROLL
      for (int i = 0; i < kCount; ++i) totals[i] = Total{};
      asm volatile("" : : "r"(totals) : "memory");
      sum_runs(cursor, &tile.runs[first], std::min(kMostRuns, runs - first), totals);
      UWK_UNROLL
      for (int i = 0; i < kCount * kParts; ++i)
        sums[i] = totals[i / kParts].part(i % kParts) +
                  (first ? sums[i] : IntVec{} + tile.least[i / (kWidth * kParts)]);
    }
  }
}

}  // namespace uwk::lookup
