"""The packing ops."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import bit_kernels, uses_reference
from uwkernels.ops.checks import check_tensor
from uwkernels.ops.layout import as_grid, is_channels_last, new_steps
from uwkernels.ops.library import capturable, fake, gradient, operator
from uwkernels.ops.packing import reference
from uwkernels.ops.packing.encoding import ENCODINGS
from uwkernels.ops.packing.packed import PackedSpikes, logical_shape, word_count


def new_words(like: Tensor, shape: Any) -> Tensor:
    """Room for spikes of this logical shape."""
    return like.new_empty(*shape[:2], *shape[3:], word_count(shape[2]), dtype=torch.int32)


def words_grid(words: Tensor, grid: Tensor) -> Tensor:
    """`words` with the images and positions of `grid`."""
    return words.view(*grid.shape[:3], words.shape[-1])


def _not_binary(op: str, spikes: Tensor) -> ValueError:
    value = spikes[(spikes != 0) & (spikes != 1)][0].item()
    return ValueError(f"{op}: expected spikes of 0 or 1, got {value}")


@operator
def pack(spikes: Tensor, op: str) -> Tensor:
    """`op` names the caller in the error."""
    last = is_channels_last(spikes)
    grid, words = as_grid(spikes, last), new_words(spikes, spikes.shape)
    if not bit_kernels("packing", spikes).pack(grid, last, words_grid(words, grid)):
        raise _not_binary(op, spikes)
    return words


@fake(pack)
def _(spikes: Tensor, op: str) -> Tensor:
    return new_words(spikes, spikes.shape)


def _new_spikes(
    words: Tensor,
    channels: int,
    dtype: torch.dtype,
    channels_last: bool,
    edge: Tensor | None = None,
) -> Tensor:
    return new_steps(words, logical_shape(words, channels), channels_last, dtype)


@operator
def unpack(
    words: Tensor,
    channels: int,
    dtype: torch.dtype,
    channels_last: bool,
    edge: Tensor | None = None,
) -> Tensor:
    """`edge` receives the gradient."""
    spikes = _new_spikes(words, channels, dtype, channels_last)
    grid = as_grid(spikes, channels_last)
    bit_kernels("packing", words).unpack(words_grid(words.contiguous(), grid), channels_last, grid)
    return spikes


fake(unpack)(_new_spikes)


@gradient(unpack, lambda ctx, inputs, output: None)
def _(ctx: Any, grad: Tensor) -> Any:
    return None, None, None, None, grad


def check_form(op: str, x: Tensor | PackedSpikes, maps: bool = False) -> None:
    """`x` is a tensor or packed spikes: `[T, N, C, ...]`, or with `maps` `[T, N, C, H, W]`."""
    if isinstance(x, PackedSpikes):
        x.check(op)
    elif isinstance(x, Tensor):
        check_tensor(op, "its input", x)
    else:
        raise TypeError(f"{op}: expected a tensor or PackedSpikes, got {type(x).__name__}")
    ndim = x.ndim if isinstance(x, Tensor) else x.words.ndim
    if ndim != 5 if maps else ndim < 3:
        layout = "T, N, C, H, W" if maps else "T, N, C, ..."
        raise ValueError(f"{op}: expected spikes of shape [{layout}], got {list(x.shape)}")


def check_spikes(op: str, spikes: Tensor | PackedSpikes, maps: bool = False) -> None:
    """`check_form`, in a dtype that can be packed."""
    check_form(op, spikes, maps)
    if isinstance(spikes, Tensor) and spikes.dtype not in ENCODINGS:
        raise TypeError(f"{op}: expected floating-point or bool spikes, got {spikes.dtype}")


def check_binary(op: str, spikes: Tensor) -> None:
    """For the references. A traced graph cannot branch on values, so it goes unchecked."""
    if torch.compiler.is_compiling():
        return
    is_binary = ((spikes == 0) | (spikes == 1)).all()
    if not spikes.is_cpu:  # asking would make the host wait, which a CUDA graph cannot record
        torch._assert_async(is_binary, f"{op}: expected spikes of 0 or 1")
    elif not is_binary:
        raise _not_binary(op, spikes)


def as_packed(op: str, spikes: Tensor | PackedSpikes) -> PackedSpikes:
    if isinstance(spikes, PackedSpikes):
        return spikes
    if uses_reference(spikes):
        check_binary(op, spikes)
        return PackedSpikes(reference.pack(spikes), spikes.shape[2])
    return PackedSpikes(pack(spikes.detach(), op), spikes.shape[2])


@capturable
def pack_spikes(s: Tensor) -> PackedSpikes:
    """Pack float or bool spikes of shape `[T, N, C, ...]`. Any value but 0 or 1 is an error."""
    check_spikes("pack_spikes", s)
    return as_packed("pack_spikes", s)


@capturable
def unpack_spikes(p: PackedSpikes, dtype: torch.dtype = torch.float32) -> Tensor:
    """The spikes as a channels-last tensor of 0 and 1."""
    if not isinstance(p, PackedSpikes):
        raise TypeError(f"unpack_spikes: expected PackedSpikes, got {type(p).__name__}")
    p.check("unpack_spikes")
    if not isinstance(dtype, torch.dtype) or dtype not in ENCODINGS:
        raise TypeError(f"unpack_spikes: expected a floating-point or bool dtype, got {dtype}")
    if not uses_reference(p.words):
        return unpack(p.words, p.channels, dtype, True, p.edge)
    spikes = reference.unpack(p.words, p.channels, dtype)
    return spikes if p.edge is None else (spikes + p.edge).to(dtype)  # an edge holds zeros
