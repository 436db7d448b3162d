# mypy: allow-untyped-defs
"""The encoder in Triton: an implicit GEMM on the image, which fires in its epilogue."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from uwkernels.ops.geometry import Geometry
from uwkernels.ops.launch import launch
from uwkernels.ops.neuron.gpu_step import fire_step, rule_arguments, to_bits
from uwkernels.ops.neuron.operands import Firing
from uwkernels.ops.sizes import ceil_div
from uwkernels.ops.spike_conv.gpu_bits import dot

_PIXELS = 64


@triton.jit
def _sums(corners, top, left, sizes, strides, weights, SHAPE: tl.constexpr, COLUMNS: tl.constexpr):
    DEPTH: tl.constexpr = SHAPE.kernel_h * SHAPE.kernel_w * SHAPE.in_channels
    sums = tl.zeros((corners.shape[0], weights.shape[1]), tl.float32)
    for first in range(0, DEPTH, 32):
        k = first + tl.arange(0, 32)[None, :]
        c, tap = k % SHAPE.in_channels, k // SHAPE.in_channels
        dy, dx = tap // SHAPE.kernel_w, tap % SHAPE.kernel_w
        y, x = top + dy, left + dx
        within = (k < DEPTH) & (y >= 0) & (y < sizes[0]) & (x >= 0) & (x < sizes[1])
        patches = tl.load(corners + c * strides[2] + dy * strides[3] + dx * strides[4], within, 0)
        rows = tl.load(weights + first * COLUMNS)
        sums = dot(patches.to(rows.dtype), rows, sums)
    return sums


@triton.jit(do_not_specialize=["images"])
def _encode(
    x, strides, weights, scale, shift, step_table, out, images, sizes, rule,
    KIND: tl.constexpr, SHAPE: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
    REPEATED: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    WORDS: tl.constexpr = (SHAPE.out_channels + 31) // 32
    area = sizes[2] * sizes[3]
    tiles = tl.cdiv(area, BLOCK_M)
    image = (tl.program_id(0) // tiles).to(tl.int64)
    pixel = tl.program_id(0) % tiles * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    top = tl.minimum(pixel, area - 1) // sizes[3] * SHAPE.stride_h - SHAPE.pad_h
    left = pixel % sizes[3] * SHAPE.stride_w - SHAPE.pad_w
    corners = x + image * strides[1] + top.to(tl.int64) * strides[3] + left * strides[4]
    channel = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    real = channel < SHAPE.out_channels
    word = tl.program_id(1) * (BLOCK_N // 32) + tl.arange(0, BLOCK_N // 32)[None, :]
    weights += tl.arange(0, 32)[:, None] * COLUMNS + channel

    v = tl.zeros((BLOCK_M, BLOCK_N), tl.float32) + rule[1]
    if REPEATED:
        sums = _sums(corners, top, left, sizes, strides, weights, SHAPE, COLUMNS)
    for t in range(STEPS):
        if not REPEATED:
            frame = corners + tl.cast(t, tl.int64) * strides[0]
            sums = _sums(frame, top, left, sizes, strides, weights, SHAPE, COLUMNS)
        current = sums * tl.load(scale + t * step_table[0] + channel, real)
        current += tl.load(shift + t * step_table[1] + channel, real)
        fired, v = fire_step(v, current, rule, KIND)
        to = out + ((t * images + image) * area + pixel) * WORDS + word
        tl.store(to, to_bits(fired & real, 32), (pixel < area) & (word < WORDS))


def arrange(weight: Tensor) -> Tensor:
    """`[kh * kw * in, out]`, padded to whole tiles."""
    rows = weight[0].permute(2, 3, 1, 0).flatten(0, 2)
    return F.pad(rows, (0, -rows.shape[1] % 64, 0, -rows.shape[0] % 32)).contiguous()


def encode(
    x: Tensor, arranged: Tensor, scale: Tensor, shift: Tensor, shape: Geometry, firing: Firing,
    dtype: torch.dtype, out: Tensor,
) -> None:  # fmt: skip
    steps, images, height, width, _ = out.shape
    band = 32 if shape.out_channels <= 32 else 64
    launch(
        _encode, (images * ceil_div(height * width, _PIXELS), ceil_div(shape.out_channels, band)),
        x, x.stride(), arranged, scale, shift, (scale.stride(0), shift.stride(0)), out, images,
        (*x.shape[3:], height, width), **rule_arguments(firing.rule), SHAPE=shape,
        COLUMNS=arranged.shape[1], STEPS=steps, REPEATED=len(x) == 1, BLOCK_M=_PIXELS, BLOCK_N=band,
    )  # fmt: skip
