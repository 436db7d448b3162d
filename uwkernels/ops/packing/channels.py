"""Joining and splitting along channels. Bits stay bits, and channels-last stays channels-last.

`torch.cat` knows no channels-last layout with a time dimension, and would undo it.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.packing.packed import PackedSpikes
from uwkernels.ops.packing.registration import pack_spikes, unpack_spikes

Form = TypeVar("Form", Tensor, PackedSpikes)


def _unit(sizes: Sequence[int]) -> torch.dtype | None:
    """The widest integer type in which each part is a whole number of elements."""
    units = (torch.int32, torch.int16, torch.uint8)
    return next((u for u in units if all(n % (8 * u.itemsize) == 0 for n in sizes)), None)


def _in_units(p: PackedSpikes, unit: torch.dtype) -> Tensor:
    return p.words.contiguous().view(unit)[..., : p.channels // (8 * unit.itemsize)]


def _from_units(units: Tensor, channels: int) -> PackedSpikes:
    missing = -units.shape[-1] % (4 // units.itemsize)
    whole = F.pad(units, (0, missing)) if missing else units.contiguous()
    return PackedSpikes(whole.view(torch.int32), channels)


def concat_channels(parts: Sequence[Form]) -> Form:
    """Join tensors, or packed spikes, of shape `[T, N, C, ...]` along C."""
    items: list[Any] = list(parts)
    packed = {isinstance(part, PackedSpikes) for part in items}
    if len(packed) != 1 or len({(*part.shape[:2], *part.shape[3:]) for part in items}) != 1:
        found = [f"{type(part).__name__}{list(part.shape)}" for part in items]
        raise ValueError(
            f"concat_channels: expected parts of one form that differ only in C, got {found}"
        )
    sizes = [part.shape[2] for part in items]
    joined: Any
    if packed == {False}:
        dim = -1 if is_channels_last(items[0]) else 2
        joined = torch.cat([part.movedim(2, dim) for part in items], dim).movedim(dim, 2)
    elif unit := _unit(sizes):
        joined = _from_units(torch.cat([_in_units(part, unit) for part in items], -1), sum(sizes))
    else:
        joined = pack_spikes(concat_channels([unpack_spikes(part, torch.bool) for part in items]))
    return joined


def split_channels(x: Form, sizes: Sequence[int]) -> list[Form]:
    """Cut a tensor, or packed spikes, of shape `[T, N, C, ...]` into parts of these widths."""
    if sum(sizes) != x.shape[2]:
        raise ValueError(f"split_channels: expected sizes that sum to {x.shape[2]}, got {sizes}")
    if isinstance(x, Tensor):
        dim = -1 if is_channels_last(x) else 2
        return [part.movedim(dim, 2) for part in x.movedim(2, dim).split(list(sizes), dim)]
    if unit := _unit(sizes):
        parts = _in_units(x, unit).split([n // (8 * unit.itemsize) for n in sizes], -1)
        return [_from_units(part, n) for part, n in zip(parts, sizes, strict=True)]
    return [pack_spikes(part) for part in split_channels(unpack_spikes(x, torch.bool), sizes)]
