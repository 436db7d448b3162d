// Bringing images to the size that the networks take.
#pragma once

#include <cstdint>
#include <vector>

#include "detect/stages.h"

namespace uwdetect {

constexpr int kMultiple = 32, kLeastSize = 64, kMostSize = 4096;
constexpr std::uint8_t kGrey = 114;  // fills whatever an image does not cover

uwd_fitted fit(std::int32_t width, std::int32_t height, std::int32_t size);

// Resizes bilinearly; or by area when it shrinks to less than half, where that would skip pixels.
class Letterbox {
 public:
  Letterbox(std::int32_t width, std::int32_t height, std::int32_t size) {
    reset(width, height, size);
  }
  // For images of another size. It keeps its memory.
  void reset(std::int32_t width, std::int32_t height, std::int32_t size);

  const uwd_fitted& fitted() const { return fitted_; }
  // The 16-bit integers that `write_row` needs to work in.
  std::int64_t room() const { return 3 * std::int64_t(width_) + 1; }
  // Row `y` of the padded result, as RGB.
  void write_row(const uwd_image& image, int y, std::uint16_t* room, std::uint8_t* out) const;

 private:
  // Output i is the sum over k of input `first[i] + k` times `weights[i * count + k]`, in 256ths.
  struct Filter {
    int count;
    std::vector<int> first;
    std::vector<std::uint16_t> weights;

    void reset(int inputs, int outputs, bool by_area);
  };

  std::int32_t width_, height_;
  uwd_fitted fitted_;
  Filter down_, across_;
};

}  // namespace uwdetect
