#include "detect/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace uwdetect {

uwd_fitted fit(std::int32_t width, std::int32_t height, std::int32_t size) {
  const double scale = double(size) / std::max({width, height, 1});
  const auto fitted = [&](int side) { return std::max(1, int(std::nearbyint(side * scale))); };
  const auto padded = [&](int side) {
    return (fitted(side) + kMultiple - 1) / kMultiple * kMultiple;
  };
  return {fitted(width), fitted(height), padded(width), padded(height)};
}

void Letterbox::Filter::reset(int inputs, int outputs, bool by_area) {
  // Each output is the mean of the inputs under a box. One that is a pixel wide is bilinear.
  const double step = double(inputs) / outputs, box = by_area ? std::max(step, 1.) : 1;
  count = std::min(int(std::ceil(box)) + 1, inputs);
  first.resize(outputs), weights.resize(std::size_t(outputs) * count);
  for (int i = 0; i < outputs; ++i) {
    const double start = std::max(std::min((i + 0.5) * step - box / 2, inputs - box), 0.);
    first[i] = std::min(int(start), inputs - count);
    // Differences of rounded totals, so that the weights add up to exactly 256.
    const auto total = [&](int k) {
      return int(std::nearbyint(256 * std::clamp((first[i] + k - start) / box, 0., 1.)));
    };
    for (int k = 0; k < count; ++k) weights[std::size_t(i) * count + k] = total(k + 1) - total(k);
  }
}

void Letterbox::reset(std::int32_t width, std::int32_t height, std::int32_t size) {
  width_ = width, height_ = height, fitted_ = fit(width, height, size);
  const bool by_area = 2 * size < std::max(width, height);
  down_.reset(height, fitted_.height, by_area), across_.reset(width, fitted_.width, by_area);
}

void Letterbox::write_row(const uwd_image& image, int y, std::uint16_t* __restrict room,
                          std::uint8_t* __restrict out) const {
  const int width = y < fitted_.height ? fitted_.width : 0;
  std::fill(out + 3 * width, out + 3 * fitted_.padded_width, kGrey);
  if (!width) return;
  const std::int64_t length = 3 * std::int64_t(width_);
  if (width == width_ && fitted_.height == height_) {
    std::memcpy(out, image.pixels + y * image.row_stride, length);
  } else {
    std::fill_n(room, length + 1, 0);
    for (int k = 0; k < down_.count; ++k) {
      const std::uint16_t weight = down_.weights[std::size_t(y) * down_.count + k];
      const std::uint8_t* const row = image.pixels + (down_.first[y] + k) * image.row_stride;
      if (weight)
        for (std::int64_t i = 0; i < length; ++i) room[i] += weight * row[i];
    }
    // A pixel's three sums go in one vector, whose fourth lane is unused.
    using Narrow = std::uint16_t __attribute__((vector_size(8)));
    using Whole = std::int32_t __attribute__((vector_size(16)));
    using Sums = float __attribute__((vector_size(16)));
    const int count = across_.count;
    const std::uint16_t* weights = across_.weights.data();
    for (int x = 0; x < width; ++x, weights += count) {
      Sums sums{};
      for (int k = 0; k < count; ++k) {
        Narrow pixel;
        std::memcpy(&pixel, room + 3 * std::int64_t(across_.first[x] + k), sizeof pixel);
        sums += __builtin_convertvector(__builtin_convertvector(pixel, Whole), Sums) *
                float(weights[k]);
      }
      const Whole levels = (__builtin_convertvector(sums, Whole) + (1 << 15)) >> 16;
      for (int c = 0; c < 3; ++c) out[3 * x + c] = levels[c];
    }
  }
  if (image.order == UWD_BGR)
    for (int x = 0; x < width; ++x) std::swap(out[3 * x], out[3 * x + 2]);
}

}  // namespace uwdetect
