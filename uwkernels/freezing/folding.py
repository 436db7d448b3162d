"""From a model's modules to the plain data of frozen layers."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.freezing.adapters import DenseFire
from uwkernels.freezing.layers import Encoder, Epilogue, FusedConv, PackedNeuron
from uwkernels.nn import IF
from uwkernels.ops.spike_conv.geometry import Geometry, layer_geometry


def is_norm(module: nn.Module | None) -> bool:
    """Whether its effect in evaluation is a known scale and shift for each step and channel."""
    return hasattr(type(module), "scale_and_shift")


def _with_bias(scale: Any, shift: Any, bias: Tensor | None) -> tuple[Any, Any]:
    """The tables that add `bias` and then apply these, which may be absent."""
    if bias is None:
        return scale, shift
    row = bias.detach().float()[None]
    return (torch.ones_like(row), row) if scale is None else (scale, shift + row * scale)


def _tables(norm: Any, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    if norm is None:
        return _with_bias(None, None, bias)
    scale, shift = (table.detach().float() for table in norm.scale_and_shift())
    return _with_bias(scale, shift, bias)


def fold_neuron(norm: nn.Module | None, neuron: IF, repeat: int | None) -> PackedNeuron:
    return PackedNeuron(*_tables(norm, None), neuron.rule(), repeat)


def fold_conv(
    conv: nn.Conv2d, norm: nn.Module | None, neuron: IF | None, dtype: torch.dtype
) -> FusedConv:
    weight = conv.weight.detach().to(dtype, copy=True)[None]
    rule = None if neuron is None else neuron.rule()
    return FusedConv(weight, layer_geometry(conv) or (), *_tables(norm, conv.bias), rule)


def fold_dense(
    conv: nn.Conv2d, norm: nn.Module | None, neuron: IF, dtype: torch.dtype
) -> DenseFire:
    weight = conv.weight.detach().to(dtype=dtype, memory_format=torch.channels_last)
    return DenseFire(weight, layer_geometry(conv) or (), *_tables(norm, conv.bias), neuron.rule())


def fold_encoder(
    weight: Tensor, bias: Tensor | None, shape: Geometry, last: Epilogue, repeat: int | None
) -> Encoder:
    """From a dense convolution, and the frozen layer whose tables and neuron follow it."""
    bias = weight.new_zeros(len(weight)) if bias is None else bias  # its kernel always takes tables
    tables = _with_bias(last.scale, last.shift, bias)
    return Encoder(weight[None], shape, *tables, last.rule, repeat=repeat)
