// A fused layer's constants, which all the plans of a model share.
#pragma once

#include <memory>
#include <optional>

#include "cpu/engine/weights.h"

namespace uwk::engine {

// `convolve(x) * scale + shift + shortcut`, and then perhaps a neuron.
struct Layer {
  std::shared_ptr<Weights> weights;  // null for a neuron on its own
  Held<const float> scale, shift;    // [1 or T, C]
  std::optional<RuleValues> rule;
  Held<const float> thresholds;  // [C]
};

}  // namespace uwk::engine
