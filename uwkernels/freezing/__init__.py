"""`freeze`: the one place that knows how to fuse a model for inference.

`capture` records a model as a `program`, `passes` rewrite that, `runtime` runs it, and `storage`
keeps it in a file. docs/architecture.md describes each.
"""

from typing import Any

import torch
from torch import nn

from uwkernels.freezing.capture.source import Source
from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.passes.integers import LARGEST_WEIGHT, is_fed_spikes
from uwkernels.freezing.program.steps import Call
from uwkernels.freezing.program.trees import leaves
from uwkernels.freezing.variant import PRECISIONS, Variant
from uwkernels.ops import PackedSpikes
from uwkernels.ops.checks import check_tensor

__all__ = ["PRECISIONS", "Frozen", "freeze"]


def freeze(model: nn.Module, example: Any, precision: str = "fp32") -> Frozen:
    """A snapshot of `model` for inference: norms folded, layers fused, spikes packed.

    `example` is an input on the model's device, or a tuple of arguments. Other batch and image
    sizes work too. `precision` is "fp32", "int8" or "int5", or on a GPU "fp16" or "bf16"; inputs
    and outputs are float32 in each case.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"freeze: expected a torch.nn.Module, got {type(model).__name__}")
    if any(isinstance(module, Frozen) for module in model.modules()):
        raise ValueError("freeze: expected the model itself, got one that is frozen already")
    call = Call(example if type(example) is tuple else (example,), {})
    data = [x for x in leaves(call) if isinstance(x, torch.Tensor | PackedSpikes)]
    for x in data or [example]:
        check_tensor("freeze", "example", x.words if isinstance(x, PackedSpikes) else x)
    allowed = list(PRECISIONS) if data[0].device.type == "cuda" else ["fp32", *LARGEST_WEIGHT]
    if precision not in allowed:
        raise ValueError(
            f"freeze: expected a precision in {allowed} on {data[0].device}, got {precision!r}"
        )
    with torch.inference_mode(False), torch.no_grad():
        source = Source(model, call)
    variant = Variant.of(source, call, precision)
    steps = variant.program.steps if variant.program else []
    if precision in LARGEST_WEIGHT and not any(map(is_fed_spikes, steps)):
        cause = f"runs as it is, for {variant.reason}" if variant.reason else "has none"
        raise ValueError(
            f"freeze: {precision} is for convolutions whose input is spikes, and this model {cause}"
        )
    return Frozen(variant, precision, source)
