"""The layers of a frozen spiking network. Each keeps its arguments, plain data, by their names."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels.ops import PackedSpikes
from uwkernels.ops.checks import check_device, check_float, check_required
from uwkernels.ops.encoder import registration as encoder
from uwkernels.ops.neuron.packed import fire_and_pack
from uwkernels.ops.packing.channels import Form
from uwkernels.ops.packing.registration import as_packed
from uwkernels.ops.spike_conv.checks import check_input, check_maps
from uwkernels.ops.spike_conv.forward import arrange, fused_conv
from uwkernels.ops.spike_conv.geometry import Geometry


class Epilogue(nn.Module):
    """A scale and a shift, float32 `[T, C]` or `[1, C]`, and perhaps a neuron's `Rule`."""

    scale: Tensor | None
    shift: Tensor | None

    def __init__(
        self, scale: Tensor | None, shift: Tensor | None, rule: Sequence[float] | None
    ) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)
        self.rule = None if rule is None else list(rule)

    def _checked(self, shape: Any, device: torch.device, shortcut: Tensor | None) -> Tensor | None:
        """The shortcut, broadcast to the currents' shape."""
        if torch.jit.is_tracing():  # whose graph would run the kernels without their checks
            raise RuntimeError("freeze: torch.jit cannot trace a frozen model; use torch.export")
        if (scale := self.scale) is not None:
            steps = 1 if scale.shape[0] == 1 else shape[0]
            check_required("sebn", "weight ([T, C])", scale, (steps, shape[2]), device)
        return None if shortcut is None else shortcut.expand(shape)


class PackedNeuron(Epilogue):
    """Norm, shortcut, firing and packing. With `repeat`, one step drives so many."""

    def __init__(
        self, scale: Tensor | None, shift: Tensor | None, rule: Sequence[float], repeat: int | None
    ) -> None:
        super().__init__(scale, shift, rule)
        self.repeat = repeat

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> PackedSpikes:
        if x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise TypeError(f"freeze: expected float32 or half-precision currents, got {x.dtype}")
        shortcut = self._checked(x.shape, x.device, shortcut)
        steps = self.repeat or x.shape[0]
        words = fire_and_pack(x, self.scale, self.shift, shortcut, self.rule or [], steps)
        return PackedSpikes(words, x.shape[2])


class _ArrangedConv(Epilogue):
    """`weight` is `[1, out, in / groups, kh, kw]`, and `geometry` a `Geometry`'s numbers."""

    weight: Tensor

    def __init__(
        self,
        weight: Tensor,
        geometry: Sequence[int],
        scale: Tensor | None,
        shift: Tensor | None,
        rule: Sequence[float] | None,
    ) -> None:
        super().__init__(scale, shift, rule)
        self.geometry = Geometry(*geometry)
        self.register_buffer("weight", weight)
        self.arranged = self._arrange()

    def _arrange(self) -> Tensor:
        raise NotImplementedError

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.arranged = self._arrange()  # each device has its own order
        return self

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self.arranged = self._arrange()


class FusedConv(_ArrangedConv):
    """Spike convolution, norm and shortcut; with a `rule`, also firing and packing."""

    def _arrange(self) -> Tensor:
        return arrange(self.weight, self.geometry, self.weight.dtype)

    def forward(
        self, spikes: Tensor | PackedSpikes, shortcut: Tensor | None = None
    ) -> Tensor | PackedSpikes:
        shape, weight = self.geometry, self.weight
        check_input(spikes, weight, shape)
        words = as_packed("spike_conv2d", spikes).words
        shortcut = self._checked(shape.output_shape(words), words.device, shortcut)
        out = fused_conv(
            words, weight, self.arranged, self.scale, self.shift, shortcut,
            list(shape), self.rule,
        )  # fmt: skip
        return out if self.rule is None else PackedSpikes(out, shape.out_channels)


class Encoder(_ArrangedConv):
    """Fires from images `[N, C, H, W]` that last `repeat` steps, or from `[T, N, C, H, W]`."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self, weight: Tensor, geometry: Sequence[int], *epilogue: Any, repeat: int | None
    ) -> None:
        super().__init__(weight, geometry, *epilogue)
        self.repeat = repeat

    def _arrange(self) -> Tensor:
        return encoder.arrange(self.weight)

    def forward(self, x: Tensor) -> PackedSpikes:
        shape = self.geometry
        check_float("freeze", "the input", x, "N, C, H, W" if self.repeat else "T, N, C, H, W")
        check_device("freeze", "weight", self.weight, x.device)
        frames = x.unsqueeze(0) if self.repeat else x
        check_maps("freeze", frames.shape, shape)
        steps = self.repeat or len(frames)
        self._checked((steps, frames.shape[1], shape.out_channels), x.device, None)
        operands = self.weight, self.arranged, self.scale, self.shift
        words = encoder.encode(frames, *operands, list(shape), self.rule or [], steps)
        return PackedSpikes(words, shape.out_channels)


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
