"""From a model's modules to the plain data of frozen layers."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.synapses import geometry
from uwkernels.freezing.adapters import DenseFire
from uwkernels.freezing.layers import FusedConv, PackedNeuron
from uwkernels.nn import IF
from uwkernels.ops.spike_conv.registration import make_geometry


def is_norm(module: nn.Module | None) -> bool:
    """Whether its effect in evaluation is a known scale and shift for each step and channel."""
    return hasattr(type(module), "scale_and_shift")


def _tables(norm: Any, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """The scale and shift that add `bias` and then apply `norm`."""
    if norm is None:
        shift = None if bias is None else bias.detach().float()[None]
        return None if shift is None else torch.ones_like(shift), shift
    scale, shift = (table.float() for table in norm.scale_and_shift())
    return scale.detach(), (shift if bias is None else shift + bias * scale).detach()


def fold_neuron(norm: nn.Module | None, neuron: IF, repeat: int | None) -> PackedNeuron:
    return PackedNeuron(*_tables(norm, None), neuron.rule(), repeat)


def fold_conv(
    conv: nn.Conv2d, norm: nn.Module | None, neuron: IF | None, dtype: torch.dtype
) -> FusedConv:
    options: Any = conv.stride, conv.padding, conv.dilation, conv.groups
    weight = conv.weight.detach().to(dtype, copy=True)[None]
    rule = None if neuron is None else neuron.rule()
    return FusedConv(weight, make_geometry(conv.weight, *options), *_tables(norm, conv.bias), rule)


def fold_dense(
    conv: nn.Conv2d, norm: nn.Module | None, neuron: IF, dtype: torch.dtype
) -> DenseFire:
    weight = conv.weight.detach().to(dtype=dtype, memory_format=torch.channels_last)
    return DenseFire(weight, geometry(conv) or (), *_tables(norm, conv.bias), neuron.rule())
