# mypy: allow-untyped-defs
"""Triton pieces that turn packed spikes into an operand for the tensor cores.

The operand holds 0 and 2, not 0 and 1: 2.0 is a single bit in fp16 and bf16, so one shift and one
mask fill a register with two elements, or with four of int8.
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
def _four_elements(words, bit):
    """Bit `bit` of each byte, along two new last dimensions."""
    fours = tl.where(bit > 0, words >> ((bit - 1) & 7), words << 1) & 0x02020202
    halves = tl.join(fours.to(tl.uint16), (fours >> 16).to(tl.uint16))
    return tl.join(halves.to(tl.uint8), (halves >> 8).to(tl.uint8)).to(tl.int8, bitcast=True)


@triton.jit
def pixels_by_channels(words, DTYPE: tl.constexpr):
    """From words `[pixels, n]` to `[pixels, 32 n]`, with channels in the order of `bit_order`.

    For int8 the order is 0, 8, 16, 24, 1, 9, and so on.
    """
    spread = words.to(tl.uint32, bitcast=True)[:, :, None]
    if DTYPE.is_int8():
        elements = _four_elements(spread, tl.arange(0, 8)[None, None, :])
    else:
        elements = _two_elements(spread, tl.arange(0, 16)[None, None, :], DTYPE)
    return elements.reshape(words.shape[0], 32 * words.shape[1])


@triton.jit
def bit_order(COUNT: tl.constexpr):
    """0, 16, 1, 17, and so on."""
    column = tl.arange(0, COUNT)
    return column // 32 * 32 + column % 32 // 2 + column % 2 * 16


@triton.jit
def channels_by_pixels(words, DTYPE: tl.constexpr):
    """From words `[n, pixels]` to `[32 n, pixels]`. A register holds two pixels of a channel."""
    upper = tl.arange(0, 2)[None, :, None, None]
    even, odd = (
        words.to(tl.uint32, bitcast=True)
        .reshape(words.shape[0], 1, 1, words.shape[1] // 2, 2)
        .split()
    )
    if _INTERPRETED:  # which has no assembly
        both = tl.where(upper == 1, even >> 16 | odd >> 16 << 16, even & 0xFFFF | odd << 16)
    else:
        operands = even, odd, (0x5410 + 0x2222 * upper).to(tl.uint32)
        both = tl.inline_asm_elementwise(
            "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, is_pure=True, pack=1
        )
    elements = _two_elements(both, tl.arange(0, 16)[None, None, :, None], DTYPE)
    return elements.reshape(32 * words.shape[0], words.shape[1])


@triton.constexpr_function
def _is_hopper():
    return tl.target_info.current_target().arch == 90


@triton.jit
def dot(a, b, sums):
    if _INTERPRETED and a.dtype.is_floating():  # the interpreter has no bfloat16 arithmetic
        a, b = a.to(tl.float32), b.to(tl.float32)
    sums = tl.dot(a, b, sums, "tf32x3", out_dtype=sums.dtype)  # that precision is for float32
    if not _INTERPRETED and _is_hopper():
        # Triton 3.6 lets the next round of a loop unpack into registers that this product is
        # still reading, which corrupts results once the GPU is full.
        tl.inline_asm_elementwise(
            "wgmma.wait_group.sync.aligned 0; // $0", "=r", [], tl.int32, is_pure=False, pack=1
        )
    return sums


@triton.jit
def _divide(a, b):
    return (a.to(tl.uint32) // tl.cast(b, tl.uint32)).to(tl.int32)  # cheaper without signs


@triton.jit
def window(pixel, sizes, SHAPE: tl.constexpr):
    """For output pixels counted through all images: the corner of the window in the input.

    Returns its row, its column, and its index among the input's pixels.
    """
    height, width, out_h, out_w = sizes
    line = _divide(pixel, out_w)
    image = _divide(line, out_h)
    y = (line - image * out_h) * SHAPE.stride_h - SHAPE.pad_h
    x = (pixel - line * out_w) * SHAPE.stride_w - SHAPE.pad_w
    return y, x, (image.to(tl.int64) * height + y) * width + x
