# mypy: allow-untyped-defs, disable-error-code="assignment"
"""One step of a neuron in Triton, for every kernel that fires.

In the kernels, `rule` is the threshold, the rest, the leak, alpha, the height and the levels. The
threshold and the leak may be tiles of each channel's own.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from uwkernels.ops.neuron import rule as rules
from uwkernels.ops.neuron.rule import Rule


class Kind(NamedTuple):
    """The choices in a `Rule`, for each of which a kernel is compiled."""

    strict: bool
    soft_reset: bool
    resets_at_once: bool
    resets_later: bool
    has_tau: bool
    decays: bool
    decay_input: bool
    integer: bool
    normalize: bool
    atan: bool
    rectangle: bool
    triangle: bool
    fast_sigmoid: bool
    detach_reset: bool


def rule_arguments(rule: Rule | None, has_leaks: bool = False) -> dict[str, Any]:
    """The kernel arguments `rule` and `KIND`: numbers at run time, switches at compile time."""
    if rule is None:
        return {"rule": None, "KIND": None}
    leak = 1 / rule.tau if rule.tau else rule.decay
    kind = Kind(
        strict=bool(rule.strict),
        soft_reset=bool(rule.soft_reset),
        resets_at_once=rule.reset_time == rules.AT_ONCE,
        resets_later=rule.reset_time == rules.AT_THE_NEXT_STEP,
        has_tau=bool(rule.tau),
        decays=not rule.tau and (has_leaks or rule.decay != 1),
        decay_input=bool(rule.decay_input),
        integer=bool(rule.levels),
        normalize=bool(rule.normalize),
        atan=rule.surrogate == rules.ATAN,
        rectangle=rule.surrogate == rules.RECTANGLE,
        triangle=rule.surrogate == rules.TRIANGLE,
        fast_sigmoid=rule.surrogate == rules.FAST_SIGMOID,
        detach_reset=bool(rule.detach_reset),
    )
    return {
        "rule": (rule.threshold, rule.rest, leak, rule.alpha, rule.height, rule.levels),
        "KIND": kind,
        "enable_fp_fusion": False,  # to round as PyTorch does
    }


@triton.jit
def _divide(x, by):
    """Rounded as PyTorch does; `/` is approximate on a GPU."""
    return tl.div_rn(x, tl.zeros_like(x) + by)


@triton.jit
def fires(v, rule, KIND: tl.constexpr):
    """For binary spikes."""
    return v > rule[0] if KIND.strict else v >= rule[0]


@triton.jit
def spike(v, rule, KIND: tl.constexpr):
    """0 or 1, or an integer up to the levels."""
    if KIND.integer:
        scaled = _divide(v, rule[0])
        scaled = tl.where(scaled < 0, 0.0, tl.where(scaled > rule[5], rule[5], scaled))
        count = (scaled + 8388608.0) - 8388608.0  # adding 2^23 rounds half to even
    else:
        count = tl.where(fires(v, rule, KIND), 1.0, 0.0)
    return count


@triton.jit
def output(count, rule, KIND: tl.constexpr):
    return _divide(count, rule[5]) if KIND.normalize else count


@triton.jit
def _leak_and_add(v, current, rule, KIND: tl.constexpr):
    rest, leak = rule[1], rule[2]
    if KIND.decays:
        charged = v * leak + current
    elif not KIND.has_tau:
        charged = v + current
    elif KIND.decay_input:
        charged = v + (current - (v - rest)) * leak
    else:
        charged = v - (v - rest) * leak + current
    return charged


@triton.jit
def charge(v, current, rule, KIND: tl.constexpr):
    if not KIND.resets_later:
        charged = _leak_and_add(v, current, rule, KIND)
    elif KIND.soft_reset:
        charged = _leak_and_add(v, current, rule, KIND) - spike(v, rule, KIND) * rule[0]
    else:
        charged = _leak_and_add((1 - spike(v, rule, KIND)) * v, current, rule, KIND)
    return charged


@triton.jit
def discharge(charged, rule, KIND: tl.constexpr):
    """The potential after the step."""
    if not KIND.resets_at_once:
        v = charged
    elif KIND.integer:
        v = charged - spike(charged, rule, KIND) * rule[0]
    else:
        # Times 0, so that an infinite potential becomes NaN as in the reference.
        after = charged - rule[0] if KIND.soft_reset else tl.fma(charged, 0.0, rule[1])
        v = tl.where(fires(charged, rule, KIND), after, charged)
    return v


@triton.jit
def fire_step(v, current, rule, KIND: tl.constexpr):
    """Whether a binary neuron fires, and the next potential."""
    charged = charge(v, current, rule, KIND)
    return fires(charged, rule, KIND), discharge(charged, rule, KIND)


@triton.jit
def _slope(v, rule, KIND: tl.constexpr):
    """The spike's derivative in the potential."""
    threshold, _, _, alpha, height, levels = rule
    distance = tl.abs(v - threshold)
    z = alpha * distance
    if KIND.integer:
        scaled = _divide(v, threshold)
        slope = tl.where((scaled >= 0) & (scaled <= levels), 1 / threshold, 0.0)
    elif KIND.atan:
        slope = height / tl.fma(2.4674011 * z, z, 1.0)  # (pi / 2)^2
    elif KIND.rectangle:
        slope = tl.where(distance < _divide(tl.zeros_like(v) + 0.5, alpha), height, 0.0)
    elif KIND.triangle:
        slope = tl.where(z > 1, 0.0, height * (1 - z))
    elif KIND.fast_sigmoid:
        slope = height / ((1 + z) * (1 + z))
    else:
        e = tl.exp(-z)
        slope = height * e / ((1 + e) * (1 + e))
    return slope


@triton.jit
def step_backward(before, current, charged, grad_spike, grad_v, rule, KIND: tl.constexpr):
    """The gradients of the current, the potential `before` it, the threshold and the leak."""
    threshold, rest, leak = rule[0], rule[1], rule[2]
    grad_spike = output(grad_spike, rule, KIND)
    grad_threshold = tl.zeros_like(charged)
    if KIND.resets_at_once:
        if not KIND.detach_reset:
            grad_spike += grad_v * (-threshold if KIND.soft_reset else rest - charged)
        if KIND.soft_reset:
            grad_threshold -= spike(charged, rule, KIND) * grad_v
        else:
            grad_v *= 1 - spike(charged, rule, KIND)
    through_spike = grad_spike * _slope(charged, rule, KIND)
    grad = through_spike + grad_v
    grad_threshold -= through_spike * charged / threshold if KIND.integer else through_spike

    kept = 1.0  # of the potential before the step
    if KIND.resets_later:
        if KIND.soft_reset:
            grad_threshold -= spike(before, rule, KIND) * grad
        else:
            kept = 1 - spike(before, rule, KIND)
    grad_current = grad
    if not KIND.has_tau:
        grad_before, grad_leak = grad * leak if KIND.decays else grad, grad * (before * kept)
    elif KIND.decay_input:
        grad_current = grad * leak
        grad_before, grad_leak = grad * (1 - leak), grad * (current - (before * kept - rest))
    else:
        grad_before, grad_leak = grad * (1 - leak), grad * (rest - before * kept)
    return grad_current, grad_before * kept, grad_threshold, grad_leak


@triton.jit
def to_bits(fired, WIDTH: tl.constexpr):
    """`[rows, channels]` of booleans as `[rows, channels / WIDTH]` of integers."""
    grouped = fired.reshape(fired.shape[0], fired.shape[1] // WIDTH, WIDTH)
    return tl.sum(tl.where(grouped, 1 << tl.arange(0, WIDTH)[None, None, :], 0), 2)
