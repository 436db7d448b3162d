"""The definition of the neurons: IF, LIF, and those with integer spikes."""

import math
from typing import Any

import torch
from torch import Tensor

from uwkernels.ops.neuron import rule as rules
from uwkernels.ops.neuron.rule import Constants, Rule


def _surrogate_shape(excess: Tensor, shape: float, alpha: float) -> Tensor:
    z = alpha * excess
    if shape == rules.ATAN:
        return 1 / (1 + (math.pi / 2 * z) ** 2)
    if shape == rules.RECTANGLE:
        return (excess.abs() < 0.5 / alpha).to(excess.dtype)
    if shape == rules.TRIANGLE:
        return (1 - z.abs()).clamp(min=0)
    if shape == rules.FAST_SIGMOID:
        return 1 / (1 + z.abs()) ** 2
    return torch.sigmoid(z) * torch.sigmoid(-z)


class _Heaviside(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, excess: Tensor, strict: float, shape: float, alpha: float, height: float
    ) -> Tensor:
        ctx.save_for_backward(excess)
        ctx.shape, ctx.alpha, ctx.height = shape, alpha, height
        return (excess > 0 if strict else excess >= 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        slope = ctx.height * _surrogate_shape(ctx.saved_tensors[0], ctx.shape, ctx.alpha)
        return grad * slope, None, None, None, None


class _Levels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.levels = levels
        return x.clamp(0, levels).round()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return grad * ((x >= 0) & (x <= ctx.levels)), None


def potential_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _spike(v: Tensor, threshold: float | Tensor, rule: Rule) -> Tensor:
    if rule.levels:
        return _Levels.apply(v / threshold, rule.levels)
    return _Heaviside.apply(v - threshold, rule.strict, rule.surrogate, rule.alpha, rule.height)


def _leak_and_add(v: Tensor, current: Tensor, rule: Rule, leaks: Tensor | None) -> Tensor:
    if not rule.tau:
        has_no_leak = leaks is None and rule.decay == 1
        return (v if has_no_leak else v * (rule.decay if leaks is None else leaks)) + current
    gap = current - (v - rule.rest) if rule.decay_input else v - rule.rest
    part = gap / rule.tau if leaks is None else gap * leaks
    return v + part if rule.decay_input else v - part + current


def neuron(
    x: Tensor, v: Tensor | None, constants: Constants, all_potentials: bool = False
) -> tuple[Tensor, Tensor]:
    rule, thresholds, leaks = constants
    threshold = rule.threshold if thresholds is None else thresholds
    currents = x.to(potential_dtype(x))
    v = torch.full_like(currents[0], rule.rest) if v is None else v
    spikes, potentials = [], []
    for current in currents:
        if rule.reset_time != rules.AT_THE_NEXT_STEP:
            v = _leak_and_add(v, current, rule, leaks)
        elif rule.soft_reset:
            fired = _spike(v, threshold, rule).detach()
            v = _leak_and_add(v, current, rule, leaks) - fired * threshold
        else:
            fired = _spike(v, threshold, rule).detach()
            v = _leak_and_add((1 - fired) * v, current, rule, leaks)
        spike = _spike(v, threshold, rule)
        if rule.reset_time == rules.AT_ONCE:
            fired = spike.detach() if rule.detach_reset else spike
            v = v - fired * threshold if rule.soft_reset else fired * rule.rest + (1 - fired) * v
        spikes.append(spike / rule.levels if rule.normalize else spike)
        potentials.append(v)
    return torch.stack(spikes).to(x.dtype), torch.stack(potentials) if all_potentials else v
