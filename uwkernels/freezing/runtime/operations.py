"""The operations of a program that are not PyTorch's own, nor a fused layer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels import ops
from uwkernels.freezing.program.layer import Neuron, Slot
from uwkernels.freezing.program.sizes import OPERATORS
from uwkernels.freezing.runtime.streaming import StreamState
from uwkernels.ops import PackedSpikes
from uwkernels.ops.affine import affine
from uwkernels.ops.checks import check_float, check_required
from uwkernels.ops.library import capturable
from uwkernels.ops.neuron.functional import fire_sequence


class Unmet(ValueError):
    """The model decided something on a size or a value, and this input decides it otherwise."""


def expect(actual: Any, expected: Any) -> None:
    if actual != expected:
        raise Unmet


@capturable
def fire(
    x: Tensor,
    potential: Tensor | None,
    neuron: Neuron,
    all_potentials: bool = False,
    slot: Slot | None = None,
    state: StreamState | None = None,
) -> tuple[Tensor, Tensor]:
    """Float spikes from currents `[T, ...]`, and the last potentials or every step's."""
    if state is not None and slot is not None:
        kept = state.recall(slot, x.shape[1:])
        potential = potential if kept is None else kept
    spikes, end = fire_sequence("neuron", x, potential, neuron.constants(), all_potentials)
    if state is not None and slot is not None:
        state.potentials[slot.name] = (end[-1] if all_potentials else end).clone()
    return spikes, end


@capturable
def scale_shift(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Any norm in evaluation, on `[T, N, C, ...]`. The tables are `[1, C]` or `[T, C]`."""
    check_float("sebn", "x", x)
    if x.ndim < 3:
        raise ValueError(f"sebn: expected x of shape [T, N, C, ...], got {list(x.shape)}")
    check_table(scale, x.shape[0], x.shape[2], x.device)
    return affine(x, scale, shift).to(x.dtype)


def check_table(table: Tensor, steps: int, channels: int, device: torch.device) -> None:
    rows = 1 if table.shape[0] == 1 else steps
    check_required("sebn", "weight ([T, C])", table, (rows, channels), device)


def regroup[Form: (Tensor, PackedSpikes)](
    x: Form, axis: int, shape: Sequence[int], new_axis: int
) -> Form:
    """Reshapes all dimensions but the channels', which moves no data of channels-last maps."""
    others = [*shape[:new_axis], *shape[new_axis + 1 :]]
    if isinstance(x, PackedSpikes):
        return PackedSpikes(x.words.reshape(*others, x.words.shape[-1]), x.channels)
    return x.movedim(axis, -1).reshape(*others, shape[new_axis]).movedim(-1, new_axis)


def in_order(x: Tensor, order: Sequence[int], copy: bool = False) -> Tensor:
    """`x` laid out with these dimensions from the outermost to the innermost."""
    ordered = x.permute(list(order))
    if ordered.is_contiguous() and not copy:
        return x
    inverse = [list(order).index(dim) for dim in range(len(order))]
    return ordered.clone(memory_format=torch.contiguous_format).permute(inverse)


def view_of(base: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """A part of a constant that the model writes into. PyTorch checks that it lies inside."""
    return base.as_strided(shape, strides, offset)


def max_pool[Form: (Tensor, PackedSpikes)](x: Form, size: int, stride: int, padding: int) -> Form:
    """On `[T, N, C, H, W]`: floats, or bits, whose maximum is OR."""
    if isinstance(x, PackedSpikes):
        return PackedSpikes(_pool(x.words, size, stride, padding, torch.bitwise_or, 0), x.channels)
    return _pool(x.movedim(-3, -1), size, stride, padding, torch.maximum, -math.inf).movedim(-1, -3)


def _pool(
    x: Tensor, size: int, stride: int, padding: int, larger: Callable[..., Tensor], least: float
) -> Tensor:
    """Down the rows and then along them. `x` is `[..., H, W, C]`."""
    x = F.pad(x, (0, 0) + (padding,) * 4, value=least).contiguous()
    if min(x.shape[-3:-1]) < size:
        raise ValueError(f"max_pool2d: expected maps that hold a window of {size}x{size}")
    # Shifts of the flat tensor stay contiguous, and so fast. What wraps around is dropped.
    flat = x.flatten()
    for pitch in (x.shape[-2] * x.shape[-1], x.shape[-1]):
        covered = 1
        while covered < size:  # each round doubles the window
            shift = min(covered, size - covered)
            flat = larger(flat[: -shift * pitch], flat[shift * pitch :])
            covered += shift
    height, width = (side - size + 1 for side in x.shape[-3:-1])
    windows = flat.as_strided((*x.shape[:-3], height, width, x.shape[-1]), x.stride())
    return windows[..., ::stride, ::stride, :].contiguous()


def add_spikes(*terms: PackedSpikes) -> list[PackedSpikes]:
    """The two binary digits of a sum of two or three spike maps, the lower first."""
    first, second, *others = (term.words for term in terms)
    low, high = first ^ second, first & second
    for third in others:
        low, high = low ^ third, high | (low & third)
    return [PackedSpikes(words, terms[0].channels) for words in (low, high)]


def binary_digits(x: Tensor, most: int) -> list[PackedSpikes]:
    """Those of `round(clamp(x, 0, most))`, the lowest first."""
    numbers, places = x.clamp(0, most).round().to(torch.uint8), range(min(most, 255).bit_length())
    return [ops.pack_spikes((numbers >> place & 1).view(torch.bool)) for place in places]


_POINTWISE: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "rsub": torch.rsub,
    "mul": torch.mul,
    "div": torch.div,
    "gt": lambda x, other: (x > other).to(x.dtype),
    "ge": lambda x, other: (x >= other).to(x.dtype),
    "levels": lambda x, most: x.clamp(0, most).round(),
}


def pointwise(name: str, x: Any, other: Any) -> Tensor | PackedSpikes:
    """On maps of one shape, or maps and a number. Packed spikes can only mask each other."""
    if not isinstance(x, PackedSpikes):
        return _POINTWISE[name](x, other)
    if name != "mul" or other.shape != x.shape:
        raise ValueError("freeze: expected a product of packed spikes of one shape")
    return PackedSpikes(x.words & other.words, x.channels)


def select_step[Form: (Tensor, PackedSpikes)](x: Form, step: int) -> Form:
    """It keeps the time dimension."""
    if isinstance(x, PackedSpikes):
        return PackedSpikes(x.words[step].unsqueeze(0), x.channels)
    return x[step].unsqueeze(0)


def stack_steps(parts: Sequence[Any]) -> Tensor | PackedSpikes:
    if isinstance(parts[0], PackedSpikes):
        return PackedSpikes(torch.cat([part.words for part in parts]), parts[0].channels)
    return torch.cat([part.movedim(2, -1) for part in parts]).movedim(-1, 2)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "identity": lambda x: x,
    "expect": expect,
    "size": lambda x, axis: x.shape[axis],
    "number": lambda x: x.item(),
    "words": lambda spikes: spikes.words,
    **{f"math.{name}": operator for name, operator in OPERATORS.items()},
    **{f.__name__: f for f in (regroup, in_order, view_of, max_pool, add_spikes, binary_digits)},
    **{f.__name__: f for f in (pointwise, select_step, stack_steps)},
    "pack_known_spikes": ops.pack_spikes,  # which the engine may do, since it needs no check
    **{f"ops.{f.__name__}": f for f in (fire, scale_shift)},
    **{
        f"ops.{name}": getattr(ops, name)
        for name in (
            *("pack_spikes", "unpack_spikes", "spike_conv2d", "spike_denoise", "concat_channels"),
            *("split_channels", "upsample_spikes", "haar_dwt", "haar_idwt", "wavelet_conv2d"),
        )
    },
}
# These hold Python objects, so no file can: any function; a module that runs as it is; a hook.
IN_PYTHON = ("python", "module", "hook")
