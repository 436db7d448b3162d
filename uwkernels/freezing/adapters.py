"""The layers that only a frozen model from another library needs."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from uwkernels.freezing.layers import Epilogue, FusedConv
from uwkernels.nn import PerStep
from uwkernels.ops import PackedSpikes, concat_channels
from uwkernels.ops.checked_conv.dense import dense_fire
from uwkernels.ops.packing.registration import as_packed
from uwkernels.ops.sebn.reference import affine
from uwkernels.ops.spike_conv.geometry import Geometry


class StepConv(PerStep):
    """A convolution of each step, whose input is not known to be spikes."""


class Affine(nn.Module):
    """Any batch norm in evaluation. The tables are `[T, C]` or `[1, C]`."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        return self.scale, self.shift

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.scale, self.shift).to(x.dtype)


class DenseFire(Epilogue):
    """Dense convolution, norm, shortcut, firing and packing."""

    weight: Tensor

    def __init__(self, weight: Tensor, geometry: Sequence[int], *epilogue: Any) -> None:
        super().__init__(*epilogue)
        self.geometry = Geometry(*geometry)
        self.register_buffer("weight", weight)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> PackedSpikes:
        if x.ndim != 5:
            raise ValueError(f"freeze: expected maps of shape [T, N, C, H, W], got {list(x.shape)}")
        shape = self.geometry
        shortcut = self._checked(shape.output_shape(x.movedim(2, -1)), x.device, shortcut)
        tables = self.scale, self.shift, shortcut
        words = dense_fire(x, self.weight, *tables, list(shape), self.rule or [])
        return PackedSpikes(words, shape.out_channels)


class BitPlanes(nn.Module):
    """The sum of two or three spike maps in binary: its low bits, then as many high ones."""

    def forward(self, *terms: Tensor | PackedSpikes) -> PackedSpikes:
        first, second, *others = (as_packed("freeze", term).words for term in terms)
        low, high = first ^ second, first & second
        for third in others:
            low, high = low ^ third, high | (low & third)
        return concat_channels([PackedSpikes(plane, terms[0].shape[2]) for plane in (low, high)])


class FlatConv(nn.Module):
    """A `FusedConv` on spikes that have no time axis: images, or a linear layer's rows."""

    def __init__(self, conv: FusedConv, linear: bool) -> None:
        super().__init__()
        self.conv, self.linear = conv, linear

    def forward(self, x: Tensor) -> Tensor:
        if not self.linear:
            return self.conv(x.unsqueeze(0)).squeeze(0)
        out = self.conv(x.reshape(1, -1, x.shape[-1], 1, 1))
        return out.reshape(*x.shape[:-1], out.shape[2])
