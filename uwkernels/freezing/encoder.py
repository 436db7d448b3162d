"""Fusing a first, dense convolution into the neurons that it drives."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, fx, nn

from uwkernels.accelerating.synapses import geometry
from uwkernels.freezing.adapters import DenseFire
from uwkernels.freezing.layers import Epilogue, PackedNeuron
from uwkernels.freezing.tracing import calls, is_private, layer, replace
from uwkernels.ops import PackedSpikes
from uwkernels.ops.checks import check_device, check_float
from uwkernels.ops.encoder.registration import arrange, encode, suits
from uwkernels.ops.spike_conv.geometry import Geometry
from uwkernels.ops.spike_conv.registration import check_maps


class Encoder(Epilogue):
    """From images `[N, C, H, W]` that last `repeat` steps, or else from frames `[T, N, C, H, W]`.

    The arguments are as for `FusedConv`.
    """

    weight: Tensor
    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        weight: Tensor,
        geometry: Sequence[int],
        scale: Tensor,
        shift: Tensor,
        rule: Sequence[float],
        repeat: int | None,
    ) -> None:
        super().__init__(scale, shift, rule)
        self.geometry, self.repeat = Geometry(*geometry), repeat
        self.register_buffer("weight", weight)
        self.arranged = arrange(self.weight)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.arranged = arrange(self.weight)  # each device has its own order
        return self

    def forward(self, x: Tensor) -> PackedSpikes:
        shape = self.geometry
        check_float("freeze", "the input", x, "N, C, H, W" if self.repeat else "T, N, C, H, W")
        check_device("freeze", "weight", self.weight, x.device)
        frames = x.unsqueeze(0) if self.repeat else x
        check_maps("freeze", frames.shape, shape)
        steps = self.repeat or len(frames)
        self._checked((steps, frames.shape[1], shape.out_channels), x.device, None)
        operands = self.weight, self.arranged, self.scale, self.shift
        words = encode(frames, *operands, list(shape), self.rule or [], steps)
        return PackedSpikes(words, shape.out_channels)


def fuse_encoders(graph: fx.GraphModule, dtype: torch.dtype) -> None:
    for node in list(graph.graph.nodes):
        if (last := layer(node, DenseFire, PackedNeuron)) is None or node.args[1] is not None:
            continue
        if type(last) is PackedNeuron:
            _fuse_repeated(node, last, dtype)
        elif suits(last.geometry):
            fused = Encoder(last.weight[None], last.geometry, *_tables(last), last.rule, None)
            replace([node], fused, node.args[0])


def _fuse_repeated(node: fx.Node, neuron: Any, dtype: torch.dtype) -> None:
    """A convolution of images, `unsqueeze(0)`, and the neuron."""
    step: Any = node.args[0]
    if not (calls(step, "unsqueeze") and step.args[1:] == (0,) and is_private(step)):
        return
    source = step.args[0]
    conv = layer(source, nn.Conv2d)
    if conv is None or not is_private(source) or source.args[0].meta.get("changed"):
        return
    if (shape := geometry(conv)) is not None and suits(shape):
        tables = _tables(neuron, conv)
        fused = Encoder(
            conv.weight.to(dtype)[None], shape, *tables, neuron.rule, neuron.repeat or 1
        )
        replace([node, step, source], fused, source.args[0])


def _tables(last: Any, conv: Any = None) -> tuple[Tensor, Tensor]:
    """The scale and shift of `last`, with the bias of a `conv` before it."""
    weight = (conv or last).weight
    scale = (
        weight.new_ones(1, len(weight), dtype=torch.float32) if last.scale is None else last.scale
    )
    shift = torch.zeros_like(scale) if last.shift is None else last.shift
    return scale, shift if conv is None or conv.bias is None else shift + conv.bias * scale
