// The inner loops of a K x K depthwise filter, on rows of vectors.
// `window` holds K rows of count + K - 1 vectors, and `count` is a multiple of kRun.
#pragma once

#include "cpu/simd.h"
#include "view.h"

namespace uwk::filter {

constexpr int kRun = 4;

template <int K, int Count>
UWK_INLINE void filter_run(const Vec* const* window, i64 at, const Vec* taps, Vec* out) {
  Vec sums[Count] = {};
#pragma GCC unroll 1
  for (int y = 0; y < K; ++y) {
    const Vec* row = window[y] + at;
#pragma GCC unroll 32
    for (int i = 0; i < Count + K - 1; ++i) {
      const Vec pixel = in_register(row[i]);
#pragma GCC unroll 16
      for (int x = 0; x < K; ++x)
        if (i - x >= 0 && i - x < Count) sums[i - x] = fma(pixel, taps[y * K + x], sums[i - x]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) out[at + i] = sums[i];
}

template <int K>
void filter_row(const Vec* const* window, const Vec* taps, i64 count, Vec* out) {
  i64 at = 0;
  for (; at + 2 * kRun <= count; at += 2 * kRun) filter_run<K, 2 * kRun>(window, at, taps, out);
  if (at < count) filter_run<K, kRun>(window, at, taps, out);
}

// Adds to each tap's sum the products of `row` with the pixels that the tap would read for it.
template <int K>
void correlate_row(const Vec* const* window, const Vec* row, i64 count, Vec* sums) {
  // One chain of sums for each tap is too few to hide the latency, if there are registers for two.
  constexpr int kChains = K <= 3 || kLanes == 16 ? 2 : 1;
  for (int y = 0; y < K; ++y) {
    Vec chains[kChains][K] = {};
    for (i64 at = 0; at < count; at += kRun) {
#pragma GCC unroll 16
      for (int i = 0; i < kRun + K - 1; ++i) {
        const Vec pixel = in_register(window[y][at + i]);
#pragma GCC unroll 4
        for (int j = 0; j < kRun; ++j)
          if (i - j >= 0 && i - j < K)
            chains[j % kChains][i - j] = fma(pixel, row[at + j], chains[j % kChains][i - j]);
      }
    }
#pragma GCC unroll 16
    for (int x = 0; x < K; ++x)
      sums[y * K + x] += kChains == 2 ? chains[0][x] + chains[kChains - 1][x] : chains[0][x];
  }
}

}  // namespace uwk::filter
