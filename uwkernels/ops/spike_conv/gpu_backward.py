# mypy: allow-untyped-defs
"""The weight gradient's kernel: a GEMM over pixels, whose one operand is unpacked from bits.

Each program sums its own share of the pixels into its own output, so results are repeatable.
"""

import triton
import triton.language as tl

from uwkernels.ops.spike_conv.gpu_bits import channels_by_pixels, dot, window


@triton.jit(do_not_specialize=["pixels"])
def weight_gradient(
    grad, words, partial, sizes, pixels, share,
    SHAPE: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_WORDS: tl.constexpr,
):  # fmt: skip
    WORDS: tl.constexpr = (SHAPE.in_channels + 31) // 32
    GROUP_WORDS: tl.constexpr = WORDS // SHAPE.groups
    GROUP_OUT: tl.constexpr = SHAPE.out_channels // SHAPE.groups
    PATCH: tl.constexpr = SHAPE.kernel_h * SHAPE.kernel_w * GROUP_WORDS
    SLICES: tl.constexpr = (PATCH + BLOCK_WORDS - 1) // BLOCK_WORDS
    BANDS: tl.constexpr = (GROUP_OUT + BLOCK_N - 1) // BLOCK_N

    first_word = tl.program_id(0) % SLICES * BLOCK_WORDS
    group = tl.program_id(0) // (SLICES * BANDS)
    column = (tl.program_id(0) // SLICES % BANDS * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    channel, real = group * GROUP_OUT + column, column < GROUP_OUT
    word = (first_word + tl.arange(0, BLOCK_WORDS)[:, None]) % PATCH
    dy = word // GROUP_WORDS // SHAPE.kernel_w * SHAPE.dilation_h
    dx = word // GROUP_WORDS % SHAPE.kernel_w * SHAPE.dilation_w
    words += (dy * sizes[1] + dx) * WORDS + group * GROUP_WORDS + word % GROUP_WORDS

    begin = tl.program_id(2) * pixels + tl.program_id(1) * share
    end = tl.minimum(begin + share, (tl.program_id(2) + 1) * pixels)
    sums = tl.zeros((32 * BLOCK_WORDS, BLOCK_N), tl.float32)
    for first in range(begin, end, BLOCK_M):
        pixel = first + tl.arange(0, BLOCK_M)
        y, x, corner = window(pixel[None, :], sizes, SHAPE)
        within = (y + dy >= 0) & (y + dy < sizes[0]) & (x + dx >= 0) & (x + dx < sizes[1])
        bits = tl.load(words + corner * WORDS, within & (pixel[None, :] < end), other=0)
        pixel = pixel[:, None]
        rows = grad + pixel.to(tl.int64) * SHAPE.out_channels
        g = tl.load(rows + channel, (pixel < end) & real, other=0.0)
        if g.dtype == tl.float32:
            # Three bfloat16 pieces hold all 24 bits of a float32.
            spikes = channels_by_pixels(bits, tl.bfloat16)
            for _ in tl.static_range(3):
                piece = (g.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)
                sums = dot(spikes, piece.to(tl.bfloat16), sums)
                g -= piece
        else:
            sums = dot(channels_by_pixels(bits, g.dtype), g, sums)

    part = (tl.program_id(1) * tl.num_programs(2) + tl.program_id(2)).to(tl.int64)
    bit = (32 * first_word + tl.arange(0, 32 * BLOCK_WORDS))[:, None]
    to = partial + (part * (32 * PATCH) + bit) * SHAPE.out_channels + channel
    tl.store(to, 0.5 * sums, real & (bit < 32 * PATCH))
