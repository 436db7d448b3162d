// One step of a neuron on a vector, for every kernel that fires.
#pragma once

#include <array>

#include "cpu/simd.h"
#include "view.h"

namespace uwk {

using RuleValues = std::array<float, 8>;  // in the order of uwkernels/ops/neuron/rule.py

struct Neuron {
  float threshold, rest, tau, alpha;
  bool soft_reset, decay_input, atan, detach_reset;

  explicit Neuron(const RuleValues& rule)
      : threshold(rule[0]),
        rest(rule[1]),
        tau(rule[3]),
        alpha(rule[6]),
        soft_reset(rule[2]),
        decay_input(rule[4]),
        atan(rule[5]),
        detach_reset(rule[7]) {}

  // With no leak and a hard reset. A kernel that fires with `as_plain()` tests for neither.
  bool is_plain() const { return tau == 0 && !soft_reset; }
  UWK_INLINE Neuron as_plain() const {
    Neuron plain = *this;
    plain.tau = 0, plain.soft_reset = false;
    return plain;
  }

  UWK_INLINE Vec charge(Vec v, Vec current) const {
    if (tau == 0) return v + current;
    return decay_input ? v + (current - (v - rest)) / tau : v - (v - rest) / tau + current;
  }

  UWK_INLINE Vec spike(Vec charged, Vec level) const { return charged >= level ? splat(1) : Vec{}; }

  // The one firing routine: moves `v` on by a step, with `level` as each lane's threshold.
  // Returns the potential before the reset, which has fired where it is at least `level`.
  UWK_INLINE Vec fire(Vec& v, Vec current, Vec level) const {
    const Vec charged = charge(v, current);
    // Times 0, so that an infinite potential becomes NaN as in the reference.
    const Vec after = soft_reset ? charged - level : fma(charged, Vec{}, splat(rest));
    v = charged >= level ? after : charged;
    return charged;
  }

  // Returns the current's gradient, and moves grad_v from after the step to before it.
  UWK_INLINE Vec backward(Vec charged, Vec grad_spike, Vec& grad_v) const {
    const Vec z = alpha * (charged - threshold);
    Vec slope;
    if (atan) {
      slope = 0.5f * alpha / fma(2.4674011f * z, z, splat(1));  // (pi / 2)^2
    } else {
      const Vec e = exp_negative(z < 0 ? z : -z);
      slope = alpha * e / ((1 + e) * (1 + e));
    }
    if (!detach_reset) grad_spike += grad_v * (soft_reset ? splat(-threshold) : rest - charged);
    const Vec grad = fma(grad_spike, slope,
                         soft_reset ? grad_v : grad_v * (1 - spike(charged, splat(threshold))));
    if (tau == 0) return grad_v = grad;
    const Vec leaked = grad * (1 / tau);
    grad_v = grad - leaked;
    return decay_input ? leaked : grad;
  }
};

// A neuron in a kernel that makes its own currents. Without `thresholds`, [C], all channels have
// the rule's. Without `carried`, [pixels, C], potentials start from rest and are not kept.
struct Firing {
  Neuron cell;
  View<const float> thresholds;
  View<float> carried;

  UWK_INLINE Vec level(i64 channel, i64 lanes) const {
    return thresholds ? load(thresholds.data + channel, lanes) : splat(cell.threshold);
  }
  UWK_INLINE Vec start(i64 pixel, i64 channel, i64 lanes) const {
    return carried ? load(carried.at(pixel) + channel, lanes) : splat(cell.rest);
  }
  UWK_INLINE void keep(i64 pixel, i64 channel, i64 lanes, Vec v) const {
    store(carried.at(pixel) + channel, v, lanes);
  }
};

// Puts the bits of the vector at `channel` among a pixel's bytes, which started as zeros.
UWK_INLINE void put_spikes(std::uint8_t* pixel, std::uint64_t channel, std::uint32_t bits) {
  if constexpr (kLanes < 8)
    pixel[channel / 8] |= bits << channel % 8;
  else
    std::memcpy(pixel + channel / 8, &bits, kLanes / 8);
}

}  // namespace uwk
