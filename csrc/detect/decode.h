// From a network's outputs to detections. `to_boxes` in models/uwdetect/loss/cells.py is the
// definition of the boxes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "detect/stages.h"

namespace uwdetect {

constexpr int kBins = 16;  // each side of a box is a distribution over 0 to 15 strides

// Collects the cells that score above a threshold, and then picks among them.
class Candidates {
 public:
  void reserve(std::size_t count) { all_.reserve(count); }
  void add_map(const uwd_level& level, int classes, float conf);
  void add_boxes(const float* boxes, const float* scores, std::int64_t cells, int classes,
                 float conf);
  // Takes the best first, but none that overlaps a taken one of its class by more than `iou`.
  // Moves them to the original image. Returns how many it took, and forgets all.
  std::size_t pick(float iou, const uwd_placement& placement, std::span<uwd_detection> out);

 private:
  std::vector<uwd_detection> all_;
};

}  // namespace uwdetect
