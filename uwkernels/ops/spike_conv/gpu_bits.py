# mypy: allow-untyped-defs
"""Triton pieces that turn packed spikes into an operand for the tensor cores.

The operand holds 0 and 2, not 0 and 1: 2.0 is a single bit in fp16 and bf16, so one shift and one
mask fill a register with two elements.
"""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def _two_elements(words, bit, DTYPE: tl.constexpr):
    """Bits `bit` and `bit + 16` of each word, along a new last dimension."""
    pairs = tl.where(bit < 15, words << ((14 - bit) & 15), words >> 1) & 0x40004000
    return tl.join(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16)).to(DTYPE, bitcast=True)


@triton.jit
def pixels_by_channels(words, DTYPE: tl.constexpr):
    """From words `[pixels, n]` to `[pixels, 32 n]`, with channels in the order of `bit_order`."""
    spread = words.to(tl.uint32, bitcast=True)[:, :, None]
    elements = _two_elements(spread, tl.arange(0, 16)[None, None, :], DTYPE)
    return elements.reshape(words.shape[0], 32 * words.shape[1])


@triton.jit
def bit_order(COUNT: tl.constexpr):
    """0, 16, 1, 17, and so on."""
    column = tl.arange(0, COUNT)
    return column // 32 * 32 + column % 32 // 2 + column % 2 * 16


@triton.jit
def channels_by_pixels(even, odd, DTYPE: tl.constexpr):
    """From the words `[n, pixels / 2]` of even and odd pixels to `[32 n, pixels]`."""
    upper = tl.arange(0, 2)[None, :, None, None]
    even = even.to(tl.uint32, bitcast=True)[:, None, None, :]
    odd = odd.to(tl.uint32, bitcast=True)[:, None, None, :]
    if _INTERPRETED:  # which has no assembly
        both = tl.where(upper == 1, even >> 16 | odd >> 16 << 16, even & 0xFFFF | odd << 16)
    else:
        operands = even, odd, (0x5410 + 0x2222 * upper).to(tl.uint32)
        both = tl.inline_asm_elementwise(
            "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, is_pure=True, pack=1
        )
    elements = _two_elements(both, tl.arange(0, 16)[None, None, :, None], DTYPE)
    return elements.reshape(32 * even.shape[0], 2 * even.shape[3])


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
