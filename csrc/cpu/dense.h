// What the dense convolutions share: the product in registers, and the activation.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace uwk::dense {

using In = View<const float>;

constexpr int kRows = 6;                     // pixels or tiles that are multiplied together
constexpr int kBand = kLanes == 16 ? 4 : 2;  // vectors of outputs: with kRows, all the registers

// Output channels in each of as few equal bands as will do.
inline i64 band_width(i64 outputs) {
  return ceil_div(outputs / kLanes, ceil_div(outputs, kBand * kLanes)) * kLanes;
}

// With bytes, each float's place holds four: inputs from 0 to 127, or int8 weights. Those of the
// sums hold 32-bit integers.
enum Operands { kFloats, kBytes };

// Sums over some taps. `weights` is [taps, out / 16, in, 16], and rows[tap * kRows + r] is a
// pixel's channels. The result is [kRows, kBand vectors].
struct Product {
  const float* const* rows;
  In weights;
  i64 first_tap, taps, first_output;
  float* result;
  const i64* tap_list = nullptr;  // if the taps are not consecutive
  i64 run = 0;  // for bytes: the products of so many floats' places fit in 16 bits
};

template <Operands kOperands, int kVectors>
void multiply_band(const Product& p) {
  constexpr bool kInRuns = kOperands == kBytes && kSumsBytesInHalves;
  constexpr int kSums = kRows * kVectors;
  const i64 channels = p.weights.size[2];
  const auto place_of = [result = p.result](int i) {
    return result + (i / kVectors * kBand + i % kVectors) * kLanes;
  };
  Vec sums[kSums] = {};
  const auto put_sums = [&]() UWK_INLINE_LAMBDA {
    UWK_UNROLL
    for (int i = 0; i < kSums; ++i) store(place_of(i), sums[i]);
  };
  const auto end_run = [&]() UWK_INLINE_LAMBDA {
    UWK_UNROLL
    for (int i = 0; i < kSums; ++i) {
      store(place_of(i), Vec(IntVec(load(place_of(i))) + joined_halves(IntVec(sums[i]))));
      sums[i] = Vec{};
    }
  };
  if (kInRuns) put_sums();

  for (i64 tap = 0, room = p.run; tap < p.taps; ++tap) {
    const float *rows[kRows], *columns[kVectors];
    UWK_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = p.rows[tap * kRows + r];
    for (int v = 0; v < kVectors; ++v) {
      const std::uint64_t output = p.first_output + v * kLanes;
      columns[v] =
          p.weights.at(p.tap_list ? p.tap_list[tap] : p.first_tap + tap, output / 16) + output % 16;
    }
    for (i64 c = 0; c < channels; ++c) {
      if (kInRuns && room-- == 0) [[unlikely]]
        end_run(), room = p.run - 1;
      UWK_UNROLL
      for (int i = 0; i < kSums; ++i) {
        const Vec weights = load(columns[i % kVectors] + 16 * c);
        if constexpr (kOperands == kFloats) {
          sums[i] = fma(splat(rows[i / kVectors][c]), weights, sums[i]);
        } else {
          std::int32_t bytes;
          std::memcpy(&bytes, rows[i / kVectors] + c, sizeof bytes);
          sums[i] = Vec(add_byte_products(IntVec(sums[i]), IntVec{} + bytes, IntVec(weights)));
        }
      }
    }
  }
  kInRuns ? end_run() : put_sums();
}

template <Operands kOperands = kFloats>
void multiply(i64 vectors, const Product& product) {
  static constexpr void (*kByVectors[])(const Product&) = {
      multiply_band<kOperands, 1>, multiply_band<kOperands, 2>, multiply_band<kOperands, 3>,
      multiply_band<kOperands, 4>};
  kByVectors[vectors - 1](product);
}

UWK_INLINE Vec silu(Vec x) {
  const Vec e = exp_negative(x < 0 ? x : -x);
  return (x < 0 ? x * e : x) / (1 + e);
}

}  // namespace uwk::dense
