# mypy: allow-untyped-defs
"""The forward kernel: an implicit GEMM that unpacks bits in registers and fires in its epilogue.

A tile's rows are pixels at STEPS consecutive steps. They are ordered so that one thread ends up
with all steps of a neuron: a tensor-core thread owns rows 8 apart, and rows half a tile apart.
"""

import triton
import triton.language as tl

from uwkernels.ops.neuron.gpu_step import fire_step, to_bits
from uwkernels.ops.spike_conv.gpu_bits import bit_order, dot, pixels_by_channels, window


@triton.jit
def _rows(STEPS: tl.constexpr, BLOCK_M: tl.constexpr):
    """The step and the pixel of each row, within the tile."""
    row = tl.arange(0, BLOCK_M)
    step, pixel = row * 0, row
    if STEPS == 4:
        step, pixel = row // (BLOCK_M // 2) * 2, row % (BLOCK_M // 2)
    if STEPS >= 2:
        step, pixel = step + pixel // 8 % 2, pixel // 16 * 8 + pixel % 8
    return step, pixel


@triton.jit
def _halves(tile, APART: tl.constexpr):
    rows: tl.constexpr = tile.shape[0] // 2
    columns: tl.constexpr = tile.shape[1]
    first, second = tile.reshape(rows // APART, 2, APART, columns).permute(0, 2, 3, 1).split()
    return first.reshape(rows, columns), second.reshape(rows, columns)


@triton.jit
def _by_step(tile, STEPS: tl.constexpr):
    if STEPS == 4:
        early, late = _halves(tile, tile.shape[0] // 2)
        steps = _halves(early, 8) + _halves(late, 8)
    elif STEPS == 2:
        steps = _halves(tile, 8)
    else:
        steps = (tile,)
    return steps


@triton.jit(do_not_specialize=["pixels"])
def convolve(
    words, weights, scale, shift, shortcut, out, out_strides, sizes, pixels, step_words,
    step_weights, step_table, rule,
    KIND: tl.constexpr, SHAPE: tl.constexpr, PIECES: tl.constexpr, COLUMNS: tl.constexpr,
    STEPS: tl.constexpr, ROUNDS: tl.constexpr, CHANNELS_LAST: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_WORDS: tl.constexpr,
):  # fmt: skip
    WORDS: tl.constexpr = (SHAPE.in_channels + 31) // 32
    OUT_WORDS: tl.constexpr = (SHAPE.out_channels + 31) // 32
    GROUP_WORDS: tl.constexpr = WORDS // SHAPE.groups
    GROUP_OUT: tl.constexpr = SHAPE.out_channels // SHAPE.groups
    TAPS: tl.constexpr = SHAPE.kernel_h * SHAPE.kernel_w
    SLICES: tl.constexpr = GROUP_WORDS // BLOCK_WORDS
    BANDS: tl.constexpr = (GROUP_OUT + BLOCK_N - 1) // BLOCK_N
    PIXELS: tl.constexpr = BLOCK_M // STEPS
    height, width, out_h, out_w = sizes

    band = tl.program_id(0) % BANDS
    group = tl.program_id(0) // BANDS % SHAPE.groups
    first_pixel = tl.program_id(0) // (BANDS * SHAPE.groups) * PIXELS
    column = band * BLOCK_N + tl.arange(0, BLOCK_N)
    channel, real = group * GROUP_OUT + column, column < GROUP_OUT

    row_step, row_pixel = _rows(STEPS, BLOCK_M)
    y, x, corner = window(tl.minimum(first_pixel + row_pixel, pixels - 1), sizes, SHAPE)
    sources = words + row_step.to(tl.int64) * step_words + corner * WORDS + group * GROUP_WORDS
    weights += group.to(tl.int64) * (PIECES * TAPS * GROUP_WORDS * 32 * COLUMNS)
    INTEGERS: tl.constexpr = weights.dtype.element_ty.is_int8()
    ROW: tl.constexpr = 1 if INTEGERS else COLUMNS
    if INTEGERS:
        weight_tile = tl.arange(0, 32 * BLOCK_WORDS)[:, None] + column * (TAPS * GROUP_WORDS * 32)
    else:
        weight_tile = bit_order(32 * BLOCK_WORDS)[:, None] * COLUMNS + column[None, :]

    pixel = (first_pixel + tl.arange(0, PIXELS)).to(tl.int64)[:, None]
    inside = (pixel < pixels) & real[None, :]
    if rule is not None:
        v = tl.zeros((PIXELS, BLOCK_N), tl.float32) + rule[1]

    for turn in range(ROUNDS):
        first_step = (tl.program_id(1) * ROUNDS + turn).to(tl.int64) * STEPS
        sums = tl.zeros((BLOCK_M, BLOCK_N), tl.int32 if INTEGERS else tl.float32)
        for k in range(PIECES * TAPS * SLICES):
            tap = k // SLICES % TAPS
            dy = tap // SHAPE.kernel_w * SHAPE.dilation_h
            dx = tap % SHAPE.kernel_w * SHAPE.dilation_w
            within = (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
            offset = first_step * step_words + (dy * width + dx) * WORDS + k % SLICES * BLOCK_WORDS
            source = (sources + offset)[:, None] + tl.arange(0, BLOCK_WORDS)[None, :]
            bits = tl.load(source, within[:, None], other=0)
            rows = weights + first_step * step_weights + k * (32 * BLOCK_WORDS * ROW)
            sums = dot(
                pixels_by_channels(bits, weights.dtype.element_ty),
                tl.load(rows + weight_tile),
                sums,
            )

        by_step = _by_step(sums.to(tl.float32), STEPS)
        for i in tl.static_range(STEPS):
            t = first_step + i
            if scale is None:
                current = by_step[i] * 0.5
            else:
                current = (
                    by_step[i] * (0.5 * tl.load(scale + t * step_table[0] + channel, real))[None, :]
                )
            if shift is not None:
                current += tl.load(shift + t * step_table[1] + channel, real)[None, :]
            site = t * pixels + pixel
            if shortcut is not None:
                current += tl.load(shortcut + site * SHAPE.out_channels + channel[None, :], inside)
            if rule is not None:
                fired, v = fire_step(v, current, rule, KIND)
                word = (band * (BLOCK_N // 32) + tl.arange(0, BLOCK_N // 32))[None, :]
                to = out + site * OUT_WORDS + group * (GROUP_OUT // 32) + word
                tl.store(
                    to,
                    to_bits(fired & real[None, :], 32),
                    (pixel < pixels) & (word * 32 < GROUP_OUT),
                )
            elif CHANNELS_LAST:
                tl.store(out + site * SHAPE.out_channels + channel[None, :], current, inside)
            else:
                area = out_h * out_w
                to = out + t * out_strides[0] + pixel // area * out_strides[1] + pixel % area
                tl.store(to + channel[None, :].to(tl.int64) * out_strides[2], current, inside)
