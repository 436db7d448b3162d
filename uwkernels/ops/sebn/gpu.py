# mypy: allow-untyped-defs
"""SeBN in Triton. The functions are those of cpu.py."""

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
from uwkernels.ops.launch import launch

SUMMING_TILE = 4096
SUMMING_PROGRAMS = 1056
AFFINE_TILE = 2048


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
def _finish_moments(x, sums, mean, var, stretches, channels, count, BLOCK_C: tl.constexpr):
    t = tl.program_id(1)
    channel = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    first = tl.zeros((256, BLOCK_C), tl.float32)
    second = first
    for start in range(0, stretches, 256):
        stretch = (start + tl.arange(0, 256))[:, None]
        inside = (stretch < stretches) & (channel < channels)[None, :]
        partial = sums[0] + t * sums[2] + stretch * sums[3] + channel[None, :]
        first += tl.load(partial, inside, other=0.0)
        second += tl.load(partial + sums[1], inside, other=0.0)
    offset = tl.sum(first, 0) / count
    spread = tl.sum(second, 0) / count - offset * offset
    to = t * channels + channel
    tl.store(mean + to, _first_values(x, t, channel, channels) + offset, channel < channels)
    tl.store(var + to, tl.where(spread < 0, 0.0, spread), channel < channels)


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


def _partial_sums(x: Tensor, grad: Tensor | None, channels_last: bool) -> Tensor:
    steps = x.shape[0]
    tiles = tiling(x, channels_last, SUMMING_TILE, triton.cdiv(SUMMING_PROGRAMS, steps))
    sums = new_sums(x, tiles)
    launch(
        _sums, (tiles.programs, steps), strided(x), strided(grad), strided(sums), tiles.sizes,
        **tiles.blocks,
    )  # fmt: skip
    return sums


def moments(x: Tensor, channels_last: bool, mean: Tensor, var: Tensor) -> None:
    steps, images, positions, channels = x.shape
    sums = _partial_sums(x, None, channels_last)
    launch(
        _finish_moments, (triton.cdiv(channels, 8), steps), strided(x), strided(sums), mean, var,
        sums.shape[2], channels, float(images * positions), BLOCK_C=8,
    )  # fmt: skip


def gradient_sums(x: Tensor, grad: Tensor, channels_last: bool) -> Tensor:
    return _partial_sums(x, grad, channels_last).sum(2)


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
