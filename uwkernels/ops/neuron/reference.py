"""The definition of the IF and LIF neurons."""

import math
from typing import Any

import torch
from torch import Tensor

from uwkernels.ops.neuron.rule import Rule


class _Heaviside(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, excess: Tensor, atan: float, alpha: float) -> Tensor:
        ctx.save_for_backward(excess)
        ctx.atan, ctx.alpha = atan, alpha
        return (excess >= 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        z = ctx.alpha * ctx.saved_tensors[0]
        if ctx.atan:
            slope = 0.5 / (1 + (math.pi / 2 * z) ** 2)
        else:
            slope = torch.sigmoid(z) * torch.sigmoid(-z)
        return grad * ctx.alpha * slope, None, None


def potential_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def neuron(x: Tensor, v: Tensor | None, rule: Rule, all_potentials: bool) -> tuple[Tensor, Tensor]:
    currents = x.to(potential_dtype(x))
    v = torch.full_like(currents[0], rule.rest) if v is None else v
    spikes, potentials = [], []
    for current in currents:
        if not rule.tau:
            charged = v + current
        elif rule.decay_input:
            charged = v + (current - (v - rule.rest)) / rule.tau
        else:
            charged = v - (v - rule.rest) / rule.tau + current
        spike = _Heaviside.apply(charged - rule.threshold, rule.atan, rule.alpha)
        fired = spike.detach() if rule.detach_reset else spike
        if rule.soft_reset:
            v = charged - fired * rule.threshold
        else:
            v = fired * rule.rest + (1 - fired) * charged
        spikes.append(spike)
        potentials.append(v)
    return torch.stack(spikes).to(x.dtype), torch.stack(potentials) if all_potentials else v
