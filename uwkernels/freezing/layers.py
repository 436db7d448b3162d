"""The layers of a frozen spiking network."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels.nn import IF, SeBN, SpikeConv2d
from uwkernels.ops import PackedSpikes
from uwkernels.ops.checks import check_operand
from uwkernels.ops.neuron.packed import fire_and_pack
from uwkernels.ops.packing.channels import Form
from uwkernels.ops.packing.registration import as_packed
from uwkernels.ops.sebn.reference import scale_and_shift
from uwkernels.ops.spike_conv.forward import arrange, fused_conv
from uwkernels.ops.spike_conv.registration import check_input, make_geometry


class _Epilogue(nn.Module):
    """A norm as a scale and a shift for each step and channel, and perhaps a neuron."""

    scale: Tensor | None
    shift: Tensor | None

    def __init__(self, norm: SeBN | None, bias: Tensor | None, neuron: IF | None) -> None:
        super().__init__()
        self.rule = None if neuron is None else list(neuron.rule())
        self.has_norm = norm is not None
        scale = shift = None
        if norm is not None:
            mean = norm.running_mean if bias is None else norm.running_mean - bias
            tables = mean.float(), norm.running_var.float(), norm.weight.float(), norm.bias.float()
            scale, shift = scale_and_shift(*tables, norm.n, norm.eps)
        elif bias is not None:
            shift = bias.float()[None]
            scale = torch.ones_like(shift)
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)

    def _checked(self, shape: Any, device: torch.device, shortcut: Tensor | None) -> Tensor | None:
        """The shortcut, broadcast to the currents' shape."""
        if self.has_norm:
            check_operand("sebn", "weight ([T, C])", self.scale, (shape[0], shape[2]), device)
        return None if shortcut is None else shortcut.expand(shape)


class PackedNeuron(_Epilogue):
    """Norm, shortcut, firing and packing."""

    def __init__(self, norm: SeBN | None, neuron: IF, repeat: int | None) -> None:
        super().__init__(norm, None, neuron)
        self.repeat = repeat

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> PackedSpikes:
        if x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise TypeError(f"freeze: expected float32 or half-precision currents, got {x.dtype}")
        shortcut = self._checked(x.shape, x.device, shortcut)
        steps = self.repeat or x.shape[0]
        words = fire_and_pack(x, self.scale, self.shift, shortcut, self.rule or [], steps)
        return PackedSpikes(words, x.shape[2])


class FusedConv(_Epilogue):
    """Spike convolution, norm and shortcut; with a neuron, also firing and packing."""

    weight: Tensor

    def __init__(
        self, conv: SpikeConv2d, norm: SeBN | None, neuron: IF | None, dtype: torch.dtype
    ) -> None:
        super().__init__(norm, conv.bias, neuron)
        options: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        self.shape = make_geometry(conv.weight, *options)
        self.register_buffer("weight", conv.weight.to(dtype, copy=True)[None])
        self.arranged = arrange(self.weight, self.shape, self.weight.dtype)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.arranged = arrange(
            self.weight, self.shape, self.weight.dtype
        )  # each device has its own order
        return self

    def forward(
        self, spikes: Tensor | PackedSpikes, shortcut: Tensor | None = None
    ) -> Tensor | PackedSpikes:
        check_input(spikes, self.weight[0], self.shape)
        words = as_packed("spike_conv2d", spikes).words
        shortcut = self._checked(self.shape.output_shape(words), words.device, shortcut)
        out = fused_conv(
            words, self.weight, self.arranged, self.scale, self.shift, shortcut,
            list(self.shape), self.rule,
        )  # fmt: skip
        return out if self.rule is None else PackedSpikes(out, self.shape.out_channels)


class SeparableMaxPool(nn.Module):
    """Max pooling down the rows and then along them, on floats or on bits, whose maximum is OR."""

    def __init__(self, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding

    def _pool(self, x: Tensor, larger: Callable[..., Tensor], least: float) -> Tensor:
        """`x` is `[..., H, W, C]`."""
        x = F.pad(x, (0, 0) + (self.padding,) * 4, value=least).contiguous()
        # Shifts of the flat tensor stay contiguous, and so fast. What wraps around is dropped.
        flat = x.flatten()
        for pitch in x.stride()[-3:-1]:
            covered = 1
            while covered < self.size:  # each round doubles the window
                shift = min(covered, self.size - covered)
                flat = larger(flat[: -shift * pitch], flat[shift * pitch :])
                covered += shift
        height, width = (side - self.size + 1 for side in x.shape[-3:-1])
        windows = flat.as_strided((*x.shape[:-3], height, width, x.shape[-1]), x.stride())
        return windows[..., :: self.stride, :: self.stride, :].contiguous()

    def forward(self, x: Form) -> Form:
        if isinstance(x, PackedSpikes):
            return PackedSpikes(self._pool(x.words, torch.bitwise_or, 0), x.channels)
        return self._pool(x.movedim(-3, -1), torch.maximum, -math.inf).movedim(-1, -3)
