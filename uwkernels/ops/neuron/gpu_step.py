# mypy: allow-untyped-defs
"""One step of a neuron in Triton, for every kernel that fires."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from uwkernels.ops.neuron.rule import Rule


class Kind(NamedTuple):
    soft_reset: bool
    leaky: bool
    decay_input: bool
    atan: bool
    detach_reset: bool


def rule_arguments(rule: Rule | None) -> dict[str, Any]:
    """The kernel arguments `rule` and `KIND`: numbers at run time, switches at compile time."""
    if rule is None:
        return {"rule": None, "KIND": None}
    leak = 1 / rule.tau if rule.tau else 0.0
    switches = (rule.soft_reset, rule.tau, rule.decay_input, rule.atan, rule.detach_reset)
    return {
        "rule": (rule.threshold, rule.rest, leak, rule.alpha),
        "KIND": Kind(*map(bool, switches)),
        "enable_fp_fusion": False,  # to round as PyTorch does
    }


@triton.jit
def charge(v, current, rule, KIND: tl.constexpr):
    _, rest, leak, _ = rule
    if not KIND.leaky:
        charged = v + current
    elif KIND.decay_input:
        charged = v + (current - (v - rest)) * leak
    else:
        charged = v - (v - rest) * leak + current
    return charged


@triton.jit
def discharge(charged, rule, KIND: tl.constexpr):
    """Whether it fires, and the potential afterwards."""
    threshold, rest, _, _ = rule
    fired = charged >= threshold
    # Times 0, so that an infinite potential becomes NaN as in the reference.
    after = charged - threshold if KIND.soft_reset else tl.fma(charged, 0.0, rest)
    return fired, tl.where(fired, after, charged)


@triton.jit
def fire_step(v, current, rule, KIND: tl.constexpr):
    """Whether it fires, and the next potential. The rule's threshold may be a row of channels."""
    return discharge(charge(v, current, rule, KIND), rule, KIND)


@triton.jit
def step_backward(charged, grad_spike, grad_v, rule, KIND: tl.constexpr):
    """The gradients of the step's current and of the potential before it."""
    threshold, rest, leak, alpha = rule
    z = alpha * (charged - threshold)
    if KIND.atan:
        slope = 0.5 * alpha / tl.fma(2.4674011 * z, z, 1.0)  # (pi / 2)^2
    else:
        e = tl.exp(-tl.abs(z))
        slope = alpha * e / ((1 + e) * (1 + e))
    if not KIND.detach_reset:
        grad_spike += grad_v * (-threshold if KIND.soft_reset else rest - charged)
    if not KIND.soft_reset:
        grad_v *= tl.where(charged >= threshold, 0.0, 1.0)
    grad = tl.fma(grad_spike, slope, grad_v)
    grad_current, grad_before = grad, grad
    if KIND.leaky:
        grad_before = grad * (1 - leak)
        if KIND.decay_input:
            grad_current = grad * leak
    return grad_current, grad_before


@triton.jit
def to_bits(fired, WIDTH: tl.constexpr):
    """`[rows, channels]` of booleans as `[rows, channels / WIDTH]` of integers."""
    grouped = fired.reshape(fired.shape[0], fired.shape[1] // WIDTH, WIDTH)
    return tl.sum(tl.where(grouped, 1 << tl.arange(0, WIDTH)[None, None, :], 0), 2)
