// Moves rows between dense images of either layout and vectors that hold one plane in each lane.
// With planes across the lanes, a filter needs no shuffles and a small image wastes no lanes.
#pragma once

#include <array>

#include "cpu/kernel.h"
#include "cpu/simd.h"

namespace uwk::wavelet {

// Where each lane's values are, or null for a lane that has none.
using Sources = std::array<float*, kLanes>;

UWK_INLINE Vec gather_one(const Sources& from) {
  Vec value;
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = from[lane] ? *from[lane] : 0;
  return value;
}

UWK_INLINE void scatter_one(Vec value, const Sources& to) {
  for (int lane = 0; lane < kLanes; ++lane)
    if (to[lane]) *to[lane] = value[lane];
}

// Fills to[0, count) from values Step apart, and may write up to kLanes - 1 vectors more.
template <int Step>
void gather(const Sources& from, i64 count, Vec* to) {
  constexpr int kPixels = ceil_div(kLanes, Step);
  for (i64 at = 0; at < count; at += kPixels) {
    const i64 left = (count - at - 1) * Step + 1;
    Vec tile[kLanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane)
      tile[lane] = from[lane] ? load(from[lane] + at * Step, left) : Vec{};
    transpose(tile);
#pragma GCC unroll 16
    for (int i = 0; i < kPixels; ++i) to[at + i] = tile[i * Step];
  }
}

// Writes from[0, count), and may read up to kLanes - 1 vectors more. Each Step lanes must be
// neighbours in memory: the first of them stores the values of all.
template <int Step>
void scatter(const Vec* from, i64 count, const Sources& to) {
  constexpr int kPixels = kLanes / Step;
  for (i64 at = 0; at < count; at += kPixels) {
    Vec tile[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      tile[i] = load(reinterpret_cast<const float*>(from + at + i / Step) + i % Step);
    transpose(tile);
    const i64 length = std::min<i64>(kPixels, count - at) * Step;
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; lane += Step)
      if (to[lane]) store(to[lane] + at * Step, tile[lane], length);
  }
}

// The most channels of a channels-last image that are transposed to fill the lanes.
constexpr int kFewChannels = 4;
inline constexpr std::array kGather{&gather<1>, &gather<2>, &gather<3>, &gather<kFewChannels>};
inline constexpr std::array kScatter{&scatter<1>, &scatter<2>, &scatter<3>, &scatter<kFewChannels>};

// The lanes hold `channels` channels from `first`. If they are few, the lanes hold them several
// times, for `strips` strips of the image that are `strip_rows` rows of 2x2 blocks apart.
struct Lanes {
  i64 first;
  int channels, strips;
  i64 strip_rows;

  // The same place in each channel's record of `size` floats.
  Sources records(float* data, i64 size) const {
    Sources sources{};
    for (int strip = 0, lane = 0; strip < strips; ++strip)
      for (int c = 0; c < channels; ++c) sources[lane++] = data + (first + c) * size;
    return sources;
  }
};

// One image of a batch, as the lanes see it. `zoom` is its number of rows to a row of blocks.
class Planes {
 public:
  Planes(View<float> batch, i64 image, bool channels_last, const Lanes& lanes, int zoom)
      : lanes_(lanes), strip_rows_(lanes.strip_rows * zoom) {
    if (!batch) return;
    height_ = batch.size[2], width_ = batch.size[3];
    step_ = channels_last ? batch.size[1] : 1;
    plane_ = channels_last ? 1 : height_ * width_;
    data_ = batch.data + image * batch.size[1] * height_ * width_ + lanes.first * plane_;
  }

  // Pixels outside the image read as 0. `to` needs the room that gather() does.
  void read(i64 row, i64 column, i64 count, Vec* to) const {
    const i64 begin = std::clamp<i64>(-column, 0, count);
    i64 end = std::clamp(width_ - column, begin, count);
    if (lanes_.strips == 1 && (row < 0 || row >= height_)) {
      end = begin;
    } else if (is_packed()) {
      const float* from = at(row, column + begin);
      const i64 step = step_, channels = lanes_.channels, ahead = 2 * width_ * step;
      for (i64 i = begin; i < end; ++i, from += step) {
        __builtin_prefetch(from + ahead, 0, 2);
        to[i] = load(from, channels);
      }
    } else {
      kGather[step_ - 1](sources(row, column + begin), end - begin, to + begin);
    }
    for (i64 i = 0; i < begin; ++i) to[i] = Vec{};
    for (i64 i = end; i < count; ++i) to[i] = Vec{};
  }

  // Pixels outside the image are dropped.
  void write(i64 row, i64 column, i64 count, const Vec* from) const {
    count = std::min(count, width_ - column);
    if (row >= height_) return;
    if (!is_packed()) return kScatter[step_ - 1](from, count, sources(row, column));
    float* to = at(row, column);
    const i64 step = step_, channels = lanes_.channels, ahead = 2 * width_ * step;
    for (i64 i = 0; i < count; ++i, to += step) {
      __builtin_prefetch(to + ahead, 1, 2);
      store(to, from[i], channels);
    }
  }

 private:
  bool is_packed() const { return plane_ == 1 && lanes_.strips == 1; }

  float* at(i64 row, i64 column) const { return data_ + (row * width_ + column) * step_; }

  Sources sources(i64 row, i64 column) const {
    Sources sources{};
    for (int strip = 0; strip < lanes_.strips; ++strip, row += strip_rows_)
      if (row >= 0 && row < height_)
        for (int c = 0; c < lanes_.channels; ++c)
          sources[strip * lanes_.channels + c] = at(row, column) + c * plane_;
    return sources;
  }

  Lanes lanes_;
  float* data_ = nullptr;
  i64 strip_rows_, height_ = 0, width_ = 0, step_ = 1, plane_ = 0;
};

}  // namespace uwk::wavelet
