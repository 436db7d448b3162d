"""Joining and splitting along channels. Bits stay bits, and channels-last stays channels-last.

`torch.cat` knows no channels-last layout with a time dimension, and would undo it.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.ops.checks import check_device, check_list, is_size
from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.library import capturable, fake, gradient, operator
from uwkernels.ops.packing.packed import PackedSpikes, new_edge
from uwkernels.ops.packing.registration import check_form, pack_spikes, unpack_spikes


def _unit(sizes: Sequence[int]) -> torch.dtype | None:
    """The widest integer type in which each part is a whole number of elements."""
    units = (torch.int32, torch.int16, torch.uint8)
    return next((u for u in units if all(n % (8 * u.itemsize) == 0 for n in sizes)), None)


def _in_units(p: PackedSpikes, unit: torch.dtype) -> Tensor:
    if unit == torch.int32:
        return p.words
    units = p.words.unsqueeze(-1).view(unit).flatten(-2)  # which any strides allow
    return units[..., : p.channels // (8 * unit.itemsize)]


def _to_words(units: Tensor) -> Tensor:
    if units.dtype == torch.int32:
        return units.contiguous()
    missing = -units.shape[-1] % (4 // units.itemsize)
    padded = F.pad(units, (0, missing)) if missing else units
    flat = padded.clone(memory_format=torch.contiguous_format).flatten()  # a slice may be unaligned
    return flat.view(torch.int32).view(*padded.shape[:-1], padded.shape[-1] * padded.itemsize // 4)


def _as_bools(p: PackedSpikes) -> Tensor:
    return unpack_spikes(PackedSpikes(p.words, p.channels), torch.bool)


def _split(x: Tensor, sizes: Sequence[int], channels_last: bool) -> list[Tensor]:
    """Views whose gradients are joined in the given layout."""
    dim = -1 if channels_last else 2
    return [part.movedim(dim, 2) for part in x.movedim(2, dim).split(list(sizes), dim)]


def _joined_edge(edges: Sequence[Tensor]) -> Tensor:
    steps, images, _, *positions = edges[0].shape
    return new_edge(edges[0], (steps, images, sum(edge.shape[2] for edge in edges), *positions))


@operator
def join_edges(edges: Sequence[Tensor]) -> Tensor:
    """`torch.cat` along channels for autograd alone."""
    return _joined_edge(edges)


fake(join_edges)(_joined_edge)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.sizes = [edge.shape[2] for edge in inputs[0]]


@gradient(join_edges, _save)
def _(ctx: Any, grad: Tensor) -> list[Tensor]:
    return list(grad.split(ctx.sizes, 2))


def _concat_packed(parts: Sequence[PackedSpikes]) -> PackedSpikes:
    sizes = [part.channels for part in parts]
    if unit := _unit(sizes):
        words = _to_words(torch.cat([_in_units(part, unit) for part in parts], -1))
    else:
        words = pack_spikes(concat_channels([_as_bools(part) for part in parts])).words
    known = [part.edge for part in parts if part.edge is not None]
    if not known:
        return PackedSpikes(words, sum(sizes))
    edges = [new_edge(known[0], part.shape) if part.edge is None else part.edge for part in parts]
    return PackedSpikes(words, sum(sizes), join_edges(edges))


@capturable
def concat_channels(parts: Sequence[Tensor | PackedSpikes]) -> Any:
    """Join tensors, or packed spikes, of shape `[T, N, C, ...]` along C. Packed if all are."""
    check_list("concat_channels", "parts", parts)
    items: list[Any] = list(parts)
    for part in items:
        check_form("concat_channels", part)
        check_device("concat_channels", "every part", part, items[0].device)
    others = [(*part.shape[:2], *part.shape[3:]) for part in items]
    if not others or any(other != others[0] for other in others):
        shapes = [list(part.shape) for part in items]
        raise ValueError(f"concat_channels: expected parts that differ only in C, got {shapes}")
    tensors = [part for part in items if isinstance(part, Tensor)]
    if not tensors:
        return _concat_packed(items)
    dim = -1 if is_channels_last(tensors[0]) else 2
    items = [p if isinstance(p, Tensor) else unpack_spikes(p, tensors[0].dtype) for p in items]
    return torch.cat([part.movedim(2, dim) for part in items], dim).movedim(dim, 2)


@capturable
def split_channels[Form: (Tensor, PackedSpikes)](x: Form, sizes: Sequence[int]) -> list[Form]:
    """Cut a tensor, or packed spikes, of shape `[T, N, C, ...]` into parts of these widths."""
    check_form("split_channels", x)
    check_list("split_channels", "sizes", sizes)
    if not all(is_size(n, 0) for n in sizes) or sum(sizes) != x.shape[2]:
        raise ValueError(f"split_channels: expected sizes that sum to {x.shape[2]}, got {sizes}")
    if isinstance(x, Tensor):
        return _split(x, sizes, is_channels_last(x))
    if unit := _unit(sizes):
        counts = [n // (8 * unit.itemsize) for n in sizes]
        words = [_to_words(part) for part in _in_units(x, unit).split(counts, -1)]
    else:
        words = [pack_spikes(part).words for part in _split(_as_bools(x), sizes, True)]
    edges = [None] * len(sizes) if x.edge is None else _split(x.edge, sizes, True)
    return [PackedSpikes(*fields) for fields in zip(words, sizes, edges, strict=True)]
