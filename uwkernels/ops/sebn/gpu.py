# mypy: allow-untyped-defs
"""SeBN in Triton. The functions are those of cpu.py."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from uwkernels.ops.gpu_grid import (
    locate,
    new_sums,
    per_channel,
    read,
    spot,
    strided,
    tiling,
    write,
    write_sums,
)
from uwkernels.ops.launch import launch, processors
from uwkernels.ops.sizes import ceil_div

SUMMING_TILE = 4096
AFFINE_TILE = 1024
TABLE_BAND = 8


@triton.jit
def _first_values(x, t, channel, channels):
    """Sums are taken about these, so that a large mean does not drown the variance."""
    first = x[0] + tl.cast(t, tl.int64) * x[1] + channel.to(tl.int64) * x[4]
    return tl.load(first, channel < channels, other=0.0).to(tl.float32)


@triton.jit
def _sums(x, grad, sums, sizes, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr):
    t = tl.program_id(1)
    stretch, image, position, channel = locate(sizes, BLOCK_P, BLOCK_C)
    if grad is None:
        pivot = _first_values(x, t, channel, sizes[1])[None, :]
    first = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    second = first
    for tile in range(sizes[2]):
        at = spot(sizes, image, position + tile * BLOCK_P, channel)
        value = read(x, t, at)
        if grad is None:
            value = tl.where(at[3], value - pivot, 0.0)
            factor = value
        else:
            factor = read(grad, t, at)
        first += factor
        second += factor * value
    write_sums(sums, t, stretch, channel, sizes[1], first, second)


@triton.jit
def _totals(sums, parts, channels, BAND: tl.constexpr):
    """This program's channels, their place in a `[T, C]` table, and their two sums."""
    channel = tl.program_id(0) * BAND + tl.arange(0, BAND)
    first = tl.zeros((256, BAND), tl.float32)
    second = first
    for start in range(0, parts, 256):
        part = (start + tl.arange(0, 256))[:, None]
        inside = (part < parts) & (channel < channels)[None, :]
        source = sums[0] + tl.program_id(1) * sums[2] + part * sums[3] + channel[None, :]
        first += tl.load(source, inside, other=0.0)
        second += tl.load(source + sums[1], inside, other=0.0)
    return channel, tl.program_id(1) * channels + channel, tl.sum(first, 0), tl.sum(second, 0)


@triton.jit
def _store_tables(out, rows, real, channels):
    for row in tl.static_range(4):
        tl.store(out + row * tl.num_programs(1) * channels, rows[row], real)


@triton.jit(do_not_specialize=["parts"])
def _batch_tables(sums, parts, channels, x, weight, bias, n, eps, share, out, BAND: tl.constexpr):
    channel, entry, first, second = _totals(sums, parts, channels, BAND)
    real = channel < channels
    offset = first * share
    var = second * share - offset * offset
    var = tl.where(var < 0, 0.0, var)
    mean = _first_values(x, tl.program_id(1), channel, channels) + offset
    scale = tl.load(weight + entry, real) * tl.rsqrt(n * (var + eps))
    shift = tl.load(bias + entry, real) - mean * scale
    _store_tables(out + entry, (mean, var, scale, shift), real, channels)


@triton.jit(do_not_specialize=["parts"])
def _gradient_tables(sums, parts, channels, tables, n, eps, share, out, BAND: tl.constexpr):
    channel, entry, total, weighted = _totals(sums, parts, channels, BAND)
    real, size = channel < channels, tl.num_programs(1) * channels
    mean = tl.load(tables + entry, real)
    spread = tl.load(tables + size + entry, real, other=1.0) + eps
    scale = tl.load(tables + 2 * size + entry, real)
    centred = weighted - mean * total
    slope = -share * scale * centred / spread
    offset = -share * scale * total - slope * mean
    _store_tables(
        out + entry, (centred * tl.rsqrt(n * spread), total, slope, offset), real, channels
    )


@triton.jit
def _affine(
    x, scale, shift, other, other_scale, out, sizes, BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr
):
    t = tl.program_id(1)
    _, image, position, channel = locate(sizes, BLOCK_P, BLOCK_C)
    at = spot(sizes, image, position, channel)
    y = read(x, t, at) * per_channel(scale, t, at)
    y += per_channel(shift, t, at)
    if other is not None:
        y += read(other, t, at) * per_channel(other_scale, t, at)
    write(out, t, at, y)


def gradient_sums(x: Tensor, grad: Tensor | None, channels_last: bool) -> Tensor:
    """Without a `grad`, the sums for the moments."""
    steps = x.shape[0]
    tiles = tiling(x, channels_last, SUMMING_TILE, ceil_div(4 * processors(x), steps))
    sums = new_sums(x, tiles)
    launch(
        _sums, (tiles.programs, steps), strided(x), strided(grad), strided(sums), tiles.sizes,
        **tiles.blocks,
    )  # fmt: skip
    return sums


def _finish(kernel: Any, sums: Tensor, *arguments: Any) -> None:
    _, steps, parts, channels = sums.shape
    grid = (ceil_div(channels, TABLE_BAND), steps)
    launch(kernel, grid, strided(sums), parts, channels, *arguments, BAND=TABLE_BAND)


def batch_tables(
    x: Tensor, channels_last: bool, weight: Tensor, bias: Tensor, n: float, eps: float, out: Tensor
) -> None:
    sums, share = gradient_sums(x, None, channels_last), 1 / (x.shape[1] * x.shape[2])
    _finish(_batch_tables, sums, strided(x), weight, bias, n, eps, share, out)


def gradient_tables(
    sums: Tensor, tables: Tensor, n: float, eps: float, share: float, out: Tensor
) -> None:
    _finish(_gradient_tables, sums, tables, n, eps, share, out)


def affine(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    other: Tensor | None,
    other_scale: Tensor | None,
    channels_last: bool,
    out: Tensor,
) -> None:
    tiles = tiling(x, channels_last, AFFINE_TILE)
    operands = map(strided, (x, scale, shift, other, other_scale, out))
    launch(_affine, (tiles.programs, x.shape[0]), *operands, tiles.sizes, **tiles.blocks)
