"""Rounding spike convolutions' weights to int8. Their inputs, 0 or 1, need no calibration."""

import torch
from torch import fx

from uwkernels.freezing.layers import FusedConv


def quantised(conv: FusedConv) -> FusedConv:
    """With a step for each output channel, which becomes part of the scale."""
    weight = conv.weight.float()
    step = weight.abs().amax((2, 3, 4)).clamp(min=torch.finfo().tiny) / 127
    if not step.isfinite().all():
        raise ValueError("freeze: expected finite weights for int8, got NaN or infinity")
    integers = (weight / step[..., None, None, None]).round().clamp(-127, 127).to(torch.int8)
    scale = step if conv.scale is None else conv.scale * step
    shift = torch.zeros_like(scale) if conv.shift is None else conv.shift
    return FusedConv(integers, conv.geometry, scale, shift, conv.rule)


def quantise_spike_convs(graph: fx.GraphModule) -> None:
    convs = [(name, module) for name, module in graph.named_modules() if type(module) is FusedConv]
    if not convs:
        raise ValueError(
            "freeze: int8 is for convolutions whose input is spikes, and this model has none"
        )
    for name, conv in convs:
        graph.set_submodule(name, quantised(conv))
