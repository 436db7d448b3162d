// One step of a neuron on a vector, for every kernel that fires.
#pragma once

#include <array>
#include <cmath>

#include "cpu/simd.h"
#include "view.h"

namespace uwk {

using RuleValues = std::array<float, 14>;  // in the order of uwkernels/ops/neuron/rule.py

// That of a binary neuron which is not trained, and so needs no surrogate.
inline RuleValues ordinary_rule(float threshold, float rest, bool soft_reset, float tau,
                                bool decay_input, float decay) {
  return {threshold, 0, rest, float(soft_reset), 0, tau, float(decay_input), decay};
}

// That file describes the members.
struct Neuron {
  enum Surrogate { kSigmoid, kAtan, kRectangle, kTriangle, kFastSigmoid };
  enum ResetTime { kAtOnce, kAtTheNextStep, kNever };

  float threshold, rest, tau, levels, alpha, height;
  float leak;  // 1 / tau, or without a tau the decay
  bool strict, soft_reset, decay_input, normalize, detach_reset;
  bool is_integer, has_tau;
  bool divides;  // by tau, since multiplying by the leak would round otherwise
  ResetTime reset_time;
  Surrogate surrogate;

  explicit Neuron(const RuleValues& rule)
      : threshold(rule[0]),
        rest(rule[2]),
        tau(rule[5]),
        levels(rule[8]),
        alpha(rule[11]),
        height(rule[12]),
        leak(tau == 0 ? rule[7] : 1 / tau),
        strict(rule[1]),
        soft_reset(rule[3]),
        decay_input(rule[6]),
        normalize(rule[9]),
        detach_reset(rule[13]),
        is_integer(levels != 0),
        has_tau(tau != 0),
        divides(has_tau && tau != std::exp2(float(std::ilogb(tau)))),
        reset_time(ResetTime(rule[4])),
        surrogate(Surrogate(rule[10])) {}

  // The lanes' own constants.
  struct Lanes {
    Vec threshold, leak;
  };

  // A kernel that takes one of these copies has no test for what the copy rules out.
  bool is_ordinary() const { return !is_integer && !strict && reset_time == kAtOnce; }
  UWK_INLINE Neuron as_ordinary() const {
    Neuron ordinary = *this;
    ordinary.reset_time = kAtOnce;
    ordinary.is_integer = ordinary.strict = ordinary.normalize = false;
    return ordinary;
  }
  bool is_plain() const { return !has_tau && leak == 1 && !soft_reset; }
  UWK_INLINE Neuron as_plain() const {
    Neuron plain = *this;
    plain.leak = 1, plain.has_tau = plain.soft_reset = false;
    return plain;
  }
  // The LIF that most models have: the input leaks too, by a power of 2, and the reset is hard.
  bool is_common_leaky() const { return has_tau && decay_input && !divides && !soft_reset; }
  UWK_INLINE Neuron as_common_leaky() const {
    Neuron leaky = *this;
    leaky.has_tau = leaky.decay_input = true, leaky.divides = leaky.soft_reset = false;
    return leaky;
  }
  // The integer neuron that most models have, which needs no division by its threshold.
  bool is_common_integer() const {
    return is_integer && threshold == 1 && reset_time == kAtOnce && soft_reset && detach_reset &&
           !has_tau;
  }
  UWK_INLINE Neuron as_common_integer() const {
    Neuron integer = *this;
    integer.threshold = 1, integer.reset_time = kAtOnce, integer.has_tau = false;
    integer.is_integer = integer.soft_reset = integer.detach_reset = true;
    return integer;
  }

  // 0 or 1, or an integer up to `levels`.
  UWK_INLINE Vec spike(Vec v, Vec level) const {
    if (is_integer) return round_half_to_even(clamp(v / level, 0, levels));
    return fires(v, level) ? splat(1) : Vec{};
  }
  UWK_INLINE Vec output(Vec spike) const { return normalize ? spike / levels : spike; }

  // The one firing routine: moves `v` on by a step, and returns the potential that fires.
  UWK_INLINE Vec step(Vec& v, Vec current, const Lanes lanes) const {
    const Vec charged = charge(v, current, lanes);
    v = discharge(charged, lanes.threshold);
    return charged;
  }

  // For an ordinary neuron, which has fired where the result is at least `level`.
  UWK_INLINE Vec fire(Vec& v, Vec current, Vec level) const {
    return as_ordinary().step(v, current, {level, splat(leak)});
  }

  UWK_INLINE Vec discharge(Vec charged, Vec level) const {
    if (reset_time != kAtOnce) return charged;
    if (is_integer) return charged - spike(charged, level) * level;
    // Times 0, so that an infinite potential becomes NaN as in the reference.
    const Vec after = soft_reset ? charged - level : fma(charged, Vec{}, splat(rest));
    return fires(charged, level) ? after : charged;
  }

  // The gradients of a step's current and constants.
  struct Gradients {
    Vec current, threshold, leak;
  };

  // Moves `grad_v` from after the step to before it. `before` is the potential then.
  UWK_INLINE Gradients backward(Vec before, Vec current, Vec charged, const Lanes lanes,
                                Vec grad_spike, Vec& grad_v) const {
    const Vec level = lanes.threshold;
    Gradients grads{};
    grad_spike = output(grad_spike);
    if (reset_time == kAtOnce) {
      const Vec fired = spike(charged, level);
      if (!detach_reset) grad_spike += grad_v * (soft_reset ? -level : rest - charged);
      if (soft_reset)
        grads.threshold = -fired * grad_v;
      else
        grad_v *= 1 - fired;
    }
    const Vec through_spike = grad_spike * slope(charged, level), grad = through_spike + grad_v;
    grads.threshold -= is_integer ? through_spike * charged / level : through_spike;

    Vec kept = splat(1);  // of the potential before the step
    if (reset_time == kAtTheNextStep && soft_reset) grads.threshold -= spike(before, level) * grad;
    if (reset_time == kAtTheNextStep && !soft_reset) kept -= spike(before, level);
    const Vec leaked = grad * lanes.leak, above_rest = before * kept - rest;
    grad_v = kept * (!has_tau ? leaked : grad - leaked);
    grads.current = has_tau && decay_input ? leaked : grad;
    grads.leak = grad * (!has_tau      ? before * kept
                         : decay_input ? current - above_rest
                                       : -above_rest);
    return grads;
  }

 private:
  UWK_INLINE IntVec fires(Vec v, Vec level) const { return strict ? v > level : v >= level; }

  UWK_INLINE Vec charge(Vec v, Vec current, const Lanes lanes) const {
    if (reset_time != kAtTheNextStep) return leak_and_add(v, current, lanes.leak);
    const Vec fired = spike(v, lanes.threshold);
    return soft_reset ? leak_and_add(v, current, lanes.leak) - fired * lanes.threshold
                      : leak_and_add((1 - fired) * v, current, lanes.leak);
  }

  UWK_INLINE Vec leak_and_add(Vec v, Vec current, Vec leaks) const {
    if (!has_tau) return v * leaks + current;
    const Vec gap = decay_input ? current - (v - rest) : v - rest;
    const Vec part = divides ? gap / tau : gap * leaks;
    return decay_input ? v + part : v - part + current;
  }

  // The spike's derivative in the potential.
  UWK_INLINE Vec slope(Vec v, Vec level) const {
    if (is_integer) {
      const Vec scaled = v / level;
      return ((scaled >= 0) & (scaled <= levels)) ? 1 / level : Vec{};
    }
    const Vec distance = absolute(v - level), z = alpha * distance;
    switch (surrogate) {
      case kAtan:
        return height / fma(2.4674011f * z, z, splat(1));  // (pi / 2)^2
      case kRectangle:
        return distance < 0.5f / alpha ? splat(height) : Vec{};
      case kTriangle:
        return z > 1 ? Vec{} : height * (1 - z);
      case kFastSigmoid:
        return height / ((1 + z) * (1 + z));
      default:
        const Vec e = exp_negative(-z);
        return height * e / ((1 + e) * (1 + e));
    }
  }
};

// An ordinary neuron in a kernel that makes its own currents. Without `thresholds`, [C], all
// channels have the rule's. Without `carried`, [pixels, C], potentials start from rest and are not
// kept.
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
