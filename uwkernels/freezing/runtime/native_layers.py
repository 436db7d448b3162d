"""Which fused layers the engine can run, and its form of them."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.ops.spike_conv.cpu import kernel_shape


def is_encoder(layer: Any) -> bool:
    return suits_engine(layer) and layer.layer.source == "floats"


def suits_engine(layer: Any) -> bool:
    if not isinstance(layer, PreparedLayer) or layer.layer.gives_potentials:
        return False
    source, shape = layer.layer.source, layer.shape
    if shape is None:
        return layer.rule is not None
    if layer.arranged is None or layer.weight.dtype not in (torch.float32, torch.int8):
        return False
    if source == "floats":
        return True
    if source == "levels":
        return not layer.layer.repeats
    # Where many narrow groups of floats are joined, a dense convolution may be the faster.
    keeps_groups = kernel_shape(shape) == shape or layer.weight.dtype == torch.int8
    return keeps_groups and not layer.layer.repeats


class NativeLayers:
    """The engine's form of a runner's layers. Those with the same weights share their tables."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}
        self._borrowed: list[Tensor] = []

    def of(self, cpu: ModuleType, layer: PreparedLayer) -> Any:
        if (cpu, layer) not in self._made:
            tables = self._lent(layer.scale), self._lent(layer.shift)
            weights = None if layer.arranged is None else self._weights(cpu, layer)
            self._made[cpu, layer] = cpu.Layer(weights, *tables, layer.rule, layer.thresholds)
        return self._made[cpu, layer]

    def _weights(self, cpu: ModuleType, layer: PreparedLayer) -> Any:
        key, shape = (cpu, id(layer.arranged)), layer.shape
        assert shape is not None
        if key not in self._made:
            merged = shape if layer.layer.source in ("levels", "floats") else kernel_shape(shape)
            if layer.arranged is not None and layer.arranged.dtype == torch.int8:
                made = cpu.Weights(merged, None, layer.arranged, shape, self._lent(layer.weight))
            else:
                made = cpu.Weights(merged, layer.arranged, None, shape, None)
            self._made[key] = made
        return self._made[key]

    def _lent(self, x: Tensor | None) -> Tensor | None:
        if x is None:
            return None
        self._borrowed.append(dense := x.contiguous())
        return dense
