// Walking and summing a grid: a tensor of shape [T, images, positions, C], in which either C
// (channels-last, with one image) or the positions have stride 1.
#pragma once

#include <map>
#include <mutex>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace uwk {

constexpr int kRunVectors = 16;

// Up to kRunVectors of elements that lie side by side, at every step.
struct Run {
  i64 image, position, channel, length;
  bool channels_last;

  int vectors() const { return ceil_div(length, kLanes); }
  i64 lanes(int i) const { return length - i * kLanes; }

  template <typename T>
  T* in(View<T> grid, i64 t) const {
    return grid ? grid.at(t, image, position, channel) : nullptr;
  }

  UWK_INLINE Vec read(const float* start, int i) const {
    return load(start + i * kLanes, lanes(i));
  }
  // A kernel follows several tensors at every step, which is more than hardware prefetchers do.
  UWK_INLINE Vec stream(const float* start, int i) const {
    __builtin_prefetch(start + i * kLanes + 256);
    return read(start, i);
  }
  UWK_INLINE void write(float* start, int i, Vec value) const {
    store(start + i * kLanes, value, lanes(i));
  }

  // This run's place in row t of a contiguous [T, C] table, and the entries for vector i.
  const float* row(View<const float> table, i64 t) const {
    return table ? table.at(t) + channel : nullptr;
  }
  UWK_INLINE Vec entries(const float* row, int i) const {
    return channels_last ? read(row, i) : splat(*row);
  }
};

// A grid cut into tiles, each some whole rows of channels or a stretch of one channel.
class Tiles {
 public:
  Tiles(const i64* size, bool channels_last)
      : steps_(size[0]), positions_(size[2]), channels_(size[3]), channels_last_(channels_last) {
    span_ = channels_last ? std::clamp<i64>(kTile / std::max<i64>(channels_, 1), 1, 256) : kTile;
    per_plane_ = ceil_div(positions_, span_);
    count_ = per_plane_ * (channels_last ? channels_ > 0 : size[1] * channels_);
  }

  // Calls share(begin, end) in parallel, on ranges of tiles.
  template <typename Share>
  void share_out(Share share) const {
    const i64 elements = std::min(span_, positions_) * (channels_last_ ? channels_ : 1) * steps_;
    parallel_for(count_, kTile / std::max<i64>(elements, 1), share);
  }

  template <typename Body>
  UWK_INLINE void walk(i64 tile, Body&& body) const {
    constexpr i64 kRun = kRunVectors * kLanes;
    const i64 first = tile % per_plane_ * span_, last = std::min(first + span_, positions_);
    const i64 plane = tile / per_plane_;
    const i64 rows = channels_last_ ? last - first : 1;
    const i64 length = channels_last_ ? channels_ : last - first;
    Run run{plane / channels_, 0, plane % channels_, 0, channels_last_};
    for (i64 row = 0; row < rows; ++row)
      for (i64 start = 0; start < length; start += kRun) {
        run.position = first + (channels_last_ ? row : start);
        if (channels_last_) run.channel = start;
        run.length = std::min(kRun, length - start);
        body(run);
      }
  }

  template <typename Body>
  void for_each_run(Body body) const {
    share_out([&](i64 begin, i64 end) {
      for (i64 tile = begin; tile < end; ++tile) walk(tile, body);
    });
  }

  i64 channel_of(i64 tile) const { return tile / per_plane_ % channels_; }

 private:
  static constexpr i64 kTile = 16384;
  i64 steps_, positions_, channels_, span_, per_plane_, count_;
  bool channels_last_;
};

// Two running sums for each step and channel: in float within a tile, in double beyond.
class Sums {
 public:
  Sums(i64 steps, i64 channels, bool channels_last)
      : steps_(steps),
        channels_(channels),
        slots_(channels_last ? ceil_div(channels, kLanes) : 1),
        channels_last_(channels_last),
        recent_(2 * steps * slots_),
        totals(2 * steps * channels) {}

  UWK_INLINE void add(const Run& run, i64 t, int i, Vec first, Vec second) {
    const i64 slot = t * slots_ + (run.channels_last ? run.channel / kLanes + i : 0);
    recent_[slot] += first;
    recent_[steps_ * slots_ + slot] += second;
  }

  void end_tile(i64 channel) {
    for (i64 row = 0; row < 2 * steps_; ++row) {
      double* total = &totals[row * channels_];
      const Vec* recent = &recent_[row * slots_];
      if (channels_last_)
        for (i64 c = 0; c < channels_; ++c) total[c] += recent[c / kLanes][c % kLanes];
      else
        total[channel] += sum_lanes(*recent);
    }
    std::fill(recent_.begin(), recent_.end(), Vec{});
  }

 private:
  i64 steps_, channels_, slots_;
  bool channels_last_;
  std::vector<Vec> recent_;

 public:
  std::vector<double> totals;  // [2, steps, channels]
};

// Each thread calls make_body() once, then body(run, sums). Returns [2, steps, C].
template <typename MakeBody>
std::vector<double> sum_runs(const i64* size, i64 steps, bool channels_last, MakeBody make_body) {
  const Tiles tiles(size, channels_last);
  std::map<i64, std::vector<double>> shares;  // ordered, so that the result is repeatable
  std::mutex mutex;
  tiles.share_out([&](i64 begin, i64 end) {
    Sums sums(steps, size[3], channels_last);
    auto body = make_body();
    for (i64 tile = begin; tile < end; ++tile) {
      tiles.walk(tile, [&](const Run& run) { body(run, sums); });
      sums.end_tile(tiles.channel_of(tile));
    }
    const std::lock_guard lock(mutex);
    shares[begin] = std::move(sums.totals);
  });
  std::vector<double> totals(2 * steps * size[3]);
  for (const auto& [begin, share] : shares)
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += share[i];
  return totals;
}

}  // namespace uwk
