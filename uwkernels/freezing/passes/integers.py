"""Rounding the weights of layers that are fed spikes to integers. Those need no calibration."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.program.layer import Layer
from uwkernels.freezing.program.steps import Program, Step, identity_of

LARGEST_WEIGHT = {"int8": 127, "int5": 15}  # for each integer precision


def is_fed_spikes(step: Step) -> bool:
    return step.op == "layer" and step.args[0].source in ("spikes", "integers", "levels")


def _rounded(weight: Tensor, precision: str) -> tuple[Tensor, Tensor]:
    """The integers, as int8 whatever their range, and their step for each output channel."""
    weight, largest = weight.float(), LARGEST_WEIGHT[precision]
    step = weight.abs().amax((1, 2, 3)).clamp(min=torch.finfo().tiny) / largest
    if not step.isfinite().all():
        raise ValueError(f"freeze: expected finite weights for {precision}, got NaN or infinity")
    exact = weight / step[:, None, None, None]
    integers = _balanced(exact) if precision == "int5" else exact.round()
    return integers.clamp(-largest, largest).to(torch.int8), step


def _balanced(exact: Tensor) -> Tensor:
    """Rounds so that each filter keeps its sum, or each output if its filters have one tap.

    Neighbouring spikes tend to fire together, and then add up their weights' errors. So the few
    weights that are nearest to halfway are rounded the other way.
    """
    groups = exact.flatten(2 if exact.shape[2:] != (1, 1) else 1)
    nearest = groups.round()
    errors = groups - nearest
    lacking = errors.sum(-1, keepdim=True).round()
    ranks = (errors * lacking.sign()).argsort(dim=-1, descending=True, stable=True).argsort(-1)
    return (nearest + lacking.sign() * (ranks < lacking.abs())).view_as(exact)


def quantised(
    layer: Layer, precision: str, rounded: dict[Any, tuple[Tensor, Tensor]] | None = None
) -> Layer:
    """The step becomes part of the scale. Layers with the same weights share them in `rounded`."""
    assert layer.weight is not None
    rounded, key = {} if rounded is None else rounded, identity_of(layer.weight)
    if key not in rounded:
        rounded[key] = _rounded(layer.weight, precision)
    integers, step = rounded[key]
    scale = step[None] if layer.scale is None else layer.scale * step
    shift = torch.zeros_like(scale) if layer.shift is None else layer.shift
    return replace(layer, weight=integers, scale=scale.expand_as(shift).contiguous(), shift=shift)


def quantise(program: Program, precision: str) -> Program:
    rounded: dict[Any, tuple[Tensor, Tensor]] = {}
    steps = [
        replace(step, args=(quantised(step.args[0], precision, rounded), *step.args[1:]))
        if is_fed_spikes(step)
        else step
        for step in program.steps
    ]
    return replace(program, steps=steps)
