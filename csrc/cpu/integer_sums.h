// Sums of int8 weights. They are added in 16 bits, and carried into floats before they could
// overflow, whatever fires. The floats are exact up to 2^24.
#pragma once

#include <algorithm>

#include "cpu/select_rows.h"

namespace uwk::conv {

class IntegerSums {
 public:
  static constexpr i64 kMostWords = 4;  // at a time: 256 weights always fit
  static constexpr i64 kWidest = 256;

  static i64 floats_needed(i64 entries, i64 width) {
    return entries * width + (entries + kMostWords * kRowsPerWord) * width / 2;
  }

  // The totals are the first [entries, width] floats of `memory`.
  IntegerSums(float* memory, i64 entries, i64 width)
      : totals_(memory),
        sums_(reinterpret_cast<ShortVec*>(memory + entries * width)),
        vectors_(width / kShortLanes),
        count_(entries * vectors_) {}

  // Calls add(rows in 16 bits, sums, whether they start from 0) for the rows of so many words.
  template <typename Add>
  void add(const std::int8_t* weights, i64 stride, i64 words, Add add) {
    ShortVec* const rows = sums_ + count_;
    ShortVec rise[kWidest / kShortLanes], fall[kWidest / kShortLanes];
    bool fits = true;
    for (i64 v = 0; v < vectors_; ++v) {
      ShortVec up{}, down{};
      for (i64 row = 0; row < words * kRowsPerWord; ++row) {
        const std::int8_t* const from = weights + row * stride + v * kShortLanes;
        __builtin_prefetch(from + words * kRowsPerWord * stride, 0, 2);
        const ShortVec w = rows[row * vectors_ + v] = load_shorts(from);
        up += w > 0 ? w : 0;
        down += w < 0 ? w : 0;
      }
      rise[v] = up, fall[v] = down;
      const ShortVec over = (highest_[v] > kHighest - up) | (lowest_[v] < kLowest - down);
      for (int lane = 0; lane < kShortLanes; ++lane) fits &= !over[lane];
    }
    if (!fits) carry();
    for (i64 v = 0; v < vectors_; ++v) highest_[v] += rise[v], lowest_[v] += fall[v];
    add(rows, sums_, empty_);
    empty_ = false;
  }

  // Also to be called at the end.
  void carry() {
    const auto* from = reinterpret_cast<const std::int16_t*>(sums_);
    float* const to = totals_;
    const bool carried = carried_;
    for (i64 i = 0, end = count_ * kShortLanes; i < end; i += kLanes)
      store(to + i, carried ? load(to + i) + load(from + i) : load(from + i));
    for (i64 v = 0; v < vectors_; ++v) highest_[v] = lowest_[v] = ShortVec{};
    empty_ = carried_ = true;
  }

 private:
  static constexpr std::int16_t kHighest = INT16_MAX, kLowest = INT16_MIN;

  float* totals_;
  ShortVec* sums_;
  i64 vectors_, count_;
  ShortVec highest_[kWidest / kShortLanes] = {}, lowest_[kWidest / kShortLanes] = {};
  bool empty_ = true, carried_ = false;
};

}  // namespace uwk::conv
