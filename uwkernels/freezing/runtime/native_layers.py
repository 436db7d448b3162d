"""Which fused layers the engine can run, and its form of them."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.ops.dense_conv import depthwise
from uwkernels.ops.encoder import registration as encoder
from uwkernels.ops.spike_conv.cpu import kernel_shape


def is_encoder(layer: Any) -> bool:
    return suits_engine(layer) and layer.layer.source == "floats"


def suits_engine(layer: Any) -> bool:
    if not isinstance(layer, PreparedLayer) or layer.layer.gives_potentials:
        return False
    source, shape = layer.layer.source, layer.shape
    if shape is None:
        return layer.rule is not None
    if not layer.weight.is_cpu or layer.weight.dtype not in (torch.float32, torch.int8):
        return False
    if source == "floats":
        is_small = shape.taps <= 9 and shape.out_channels <= 32  # or oneDNN is the faster
        is_plain = layer.dense is not None and not layer.layer.silu and is_small
        return encoder.suits(shape) and (layer.rule is not None or is_plain)
    if source == "levels":
        in_bytes = layer.weight.dtype == torch.int8 and shape.groups == 1 and not shape.is_depthwise
        return (in_bytes or depthwise.has_kernel(shape)) and not layer.layer.repeats
    # Where many narrow groups of floats are joined, a dense convolution may be the faster.
    keeps_groups = kernel_shape(shape) == shape or layer.weight.dtype == torch.int8
    return keeps_groups and not layer.layer.repeats


def _tables(layer: PreparedLayer) -> tuple[Tensor | None, Tensor | None]:
    scale, shift = layer.layer.scale, layer.layer.shift
    if shift is None:
        return None, None
    return (torch.ones_like(shift) if scale is None else scale).float(), shift.float()


class NativeLayers:
    """The engine's form of a runner's layers. Those with the same weights share their tables."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}
        self._borrowed: list[Tensor] = []

    def of(self, cpu: ModuleType, layer: PreparedLayer) -> Any:
        if (cpu, layer) not in self._made:
            # A dense convolution has folded its tables into its own weights.
            scale, shift = (layer.scale, layer.shift) if layer.dense is None else _tables(layer)
            tables = self._lent(scale), self._lent(shift)
            weights = None if layer.shape is None else self._weights(cpu, layer)
            self._made[cpu, layer] = cpu.Layer(weights, *tables, layer.rule, layer.thresholds)
        return self._made[cpu, layer]

    def _weights(self, cpu: ModuleType, layer: PreparedLayer) -> Any:
        if (cpu, layer.key) not in self._made:
            weight = self._lent(layer.weight)
            both = (None, weight) if layer.weight.dtype == torch.int8 else (weight, None)
            self._made[cpu, layer.key] = cpu.Weights(layer.shape, *both)
        return self._made[cpu, layer.key]

    def _lent(self, x: Tensor | None) -> Tensor | None:
        if x is None:
            return None
        self._borrowed.append(dense := x.contiguous())
        return dense
