#include "detect/decode.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace uwdetect {
namespace {

// The mean of the distribution that these logits give.
float mean_bin(const float* logits, std::int64_t step) {
  float highest = logits[0], total = 0, weighted = 0;
  for (int bin = 1; bin < kBins; ++bin) highest = std::max(highest, logits[bin * step]);
  for (int bin = 0; bin < kBins; ++bin) {
    const float share = std::exp(logits[bin * step] - highest);
    total += share, weighted += share * bin;
  }
  return weighted / total;
}

float area(const uwd_detection& box) { return (box.right - box.left) * (box.bottom - box.top); }

bool overlap_more_than(float iou, const uwd_detection& a, const uwd_detection& b) {
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  return width > 0 && height > 0 && width * height > iou * (area(a) + area(b) - width * height);
}

bool is_box(const uwd_detection& box) { return box.right > box.left && box.bottom > box.top; }

// Clipped, so that a box that lay wholly in the padding has no area.
uwd_detection in_original(uwd_detection box, const uwd_placement& placement) {
  const float width = placement.width, height = placement.height;
  for (float* x : {&box.left, &box.right})
    *x = std::clamp(*x * (width / placement.fitted.width), 0.f, width);
  for (float* y : {&box.top, &box.bottom})
    *y = std::clamp(*y * (height / placement.fitted.height), 0.f, height);
  return box;
}

}  // namespace

void Candidates::add_map(const uwd_level& level, int classes, float conf) {
  // Only the few cells that may pass pay for an exponential.
  const float least_logit = std::log(conf) - std::log1p(-conf) - 0.01f;
  const std::int64_t step = level.channel_step;
  for (std::int64_t cell = 0; cell < std::int64_t(level.rows) * level.columns; ++cell) {
    const float* const values = level.values + cell * level.cell_step;
    uwd_detection found{.label = -1};
    for (int label = 0; label < classes; ++label) {
      const float logit = values[(4 * kBins + label) * step];
      if (!(logit > least_logit)) continue;
      found.score = 1 / (1 + std::exp(-logit));
      if (!(found.score > conf)) continue;
      if (found.label < 0) {
        const auto side = [&](int index) {
          return mean_bin(values + index * kBins * step, step) * level.stride;
        };
        const float x = (cell % level.columns + 0.5f) * level.stride;
        const float y = (cell / level.columns + 0.5f) * level.stride;
        found = {x - side(0), y - side(1), x + side(2), y + side(3), found.score};
      }
      found.label = label;
      if (is_box(found)) all_.push_back(found);
    }
  }
}

void Candidates::add_boxes(const float* boxes, const float* scores, std::int64_t cells, int classes,
                           float conf) {
  for (std::int64_t cell = 0; cell < cells; ++cell, boxes += 4)
    for (int label = 0; label < classes; ++label, ++scores) {
      const uwd_detection found{boxes[0], boxes[1], boxes[2], boxes[3], *scores, label};
      if (found.score > conf && is_box(found)) all_.push_back(found);
    }
}

std::size_t Candidates::pick(float iou, const uwd_placement& placement,
                             std::span<uwd_detection> out) {
  std::erase_if(all_,
                [&](const uwd_detection& box) { return !is_box(in_original(box, placement)); });
  // Spiking networks give many equal scores, whose order must not be left to the library.
  std::sort(all_.begin(), all_.end(), [](const uwd_detection& a, const uwd_detection& b) {
    return std::tie(b.score, a.label, a.top, a.left) < std::tie(a.score, b.label, b.top, b.left);
  });
  std::size_t count = 0;
  for (const uwd_detection& next : all_) {
    if (count == out.size()) break;
    const auto is_the_same = [&](const uwd_detection& taken) {
      return taken.label == next.label && overlap_more_than(iou, taken, next);
    };
    if (std::none_of(out.begin(), out.begin() + count, is_the_same)) out[count++] = next;
  }
  for (uwd_detection& taken : out.first(count)) taken = in_original(taken, placement);
  all_.clear();
  return count;
}

}  // namespace uwdetect
