# mypy: allow-untyped-defs
"""How Triton programs share out a `[T, images, positions, C]` grid.

A program owns a band of channels and a stretch of one image's positions, and walks it in tiles.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from uwkernels.ops.sizes import ceil_div, next_power_of_2


class Tiling(NamedTuple):
    programs: int
    stretches: int  # in all images together
    sizes: tuple[int, int, int]  # positions, channels, tiles in a stretch
    blocks: dict[str, int]


def tiling(
    x: Tensor, channels_last: bool, tile: int, programs: int | None = None, band: int = 1
) -> Tiling:
    """Tiles of `tile` elements and at least `band` channels, in about so many `programs`.

    By default a program has one tile. Kernels that sum want fewer programs, for fewer sums.
    """
    _, images, positions, channels = x.shape
    if channels_last:
        block_c = max(band, min(next_power_of_2(channels), 128))
    else:
        block_c = max(band, tile // min(next_power_of_2(max(positions, 1)), tile))
    block_p = tile // block_c
    bands, tiles = ceil_div(channels, block_c), ceil_div(positions, block_p)
    walk = max(1, min(tiles, ceil_div(images * bands * tiles, programs))) if programs else 1
    stretches = images * ceil_div(tiles, walk)
    blocks = {"BLOCK_P": block_p, "BLOCK_C": block_c}
    return Tiling(stretches * bands, stretches, (positions, channels, walk), blocks)


def strided(x: Tensor | None) -> Any:
    """A tensor as kernels take it: the pointer, then the strides."""
    return None if x is None else (x, *x.stride())


def new_sums(x: Tensor, tiles: Tiling) -> Tensor:
    """Room for two sums for each step, stretch and channel."""
    return x.new_empty(2, x.shape[0], tiles.stretches, x.shape[3], dtype=torch.float32)


@triton.jit
def locate(sizes, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr):
    """This program's stretch, image, first tile's positions, and channels."""
    positions, channels, walk = sizes
    bands = tl.cdiv(channels, BLOCK_C)
    per_image = tl.cdiv(tl.cdiv(positions, BLOCK_P), walk)
    stretch = tl.program_id(0) // bands
    first = (stretch % per_image).to(tl.int64) * walk * BLOCK_P
    channel = tl.program_id(0) % bands * BLOCK_C + tl.arange(0, BLOCK_C)
    return stretch, stretch // per_image, first + tl.arange(0, BLOCK_P), channel


@triton.jit
def spot(sizes, image, position, channel):
    """A tile's indices and mask."""
    inside = (position < sizes[0])[:, None] & (channel < sizes[1])[None, :]
    return image.to(tl.int64), position[:, None], channel[None, :].to(tl.int64), inside


@triton.jit
def address(grid, t, at):
    return (
        grid[0]
        + tl.cast(t, tl.int64) * grid[1]
        + at[0] * grid[2]
        + (at[1] * grid[3] + at[2] * grid[4])
    )


@triton.jit
def read(grid, t, at):
    return tl.load(address(grid, t, at), at[3], other=0.0).to(tl.float32)


@triton.jit
def write(grid, t, at, value):
    tl.store(address(grid, t, at), value, at[3])


@triton.jit
def per_channel(table, t, at):
    """Row `t` of a `[T, C]` table, for each element of a tile."""
    return tl.load(table[0] + t * table[1] + at[2] + 0 * at[1], at[3], other=0.0)


@triton.jit
def write_sums(sums, t, stretch, channel, channels, first, second):
    to = sums[0] + tl.cast(t, tl.int64) * sums[2] + stretch.to(tl.int64) * sums[3] + channel
    tl.store(to, tl.sum(first, 0), channel < channels)
    tl.store(to + sums[1], tl.sum(second, 0), channel < channels)
