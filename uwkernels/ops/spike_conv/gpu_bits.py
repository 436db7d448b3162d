# mypy: allow-untyped-defs
"""Triton pieces that turn packed spikes into an operand for the tensor cores."""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def doubled_spikes(words, DTYPE: tl.constexpr):
    """`[rows, n]` words as `[rows, 32 n]` halves of 0 and 2, in the order of `bit_order`.

    2.0 is one bit in fp16 and bf16, so a shift and a mask make a register of two elements.
    """
    shifts = tl.arange(0, 16)[None, None, :]
    spread = words.to(tl.uint32, bitcast=True)[:, :, None]
    pairs = tl.where(shifts < 15, spread << ((14 - shifts) & 15), spread >> 1) & 0x40004000
    halves = tl.join(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16))
    return halves.reshape(words.shape[0], 32 * words.shape[1]).to(DTYPE, bitcast=True)


@triton.jit
def bit_order(COUNT: tl.constexpr):
    """The channel in each column of `doubled_spikes`: 0, 16, 1, 17, and so on."""
    column = tl.arange(0, COUNT)
    return column // 32 * 32 + column % 32 // 2 + column % 2 * 16


@triton.jit
def dot(a, b, sums):
    if _INTERPRETED:  # the interpreter has no bfloat16 arithmetic
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, sums)


@triton.jit
def window(pixel, sizes, SHAPE: tl.constexpr):
    """For output pixels counted through all images: the corner of the window in the input.

    Returns its row, its column, and its index among the input's pixels.
    """
    height, width, out_h, out_w = sizes
    line = pixel // out_w
    y = line % out_h * SHAPE.stride_h - SHAPE.pad_h
    x = pixel % out_w * SHAPE.stride_w - SHAPE.pad_w
    return y, x, ((line // out_h).to(tl.int64) * height + y) * width + x
