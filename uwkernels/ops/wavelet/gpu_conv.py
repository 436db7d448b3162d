# mypy: allow-untyped-defs
"""One level of the wavelet convolution in Triton: transform, filter and inverse in one pass."""

import triton
import triton.language as tl

from uwkernels.ops.wavelet.gpu_rows import (
    half_haar,
    load_row,
    part,
    plane_offset,
    repeat,
    store_row,
    widen,
)


@triton.jit(do_not_specialize=["channels", "flip"])
def fold(
    taps,
    weights,
    scales,
    bias,
    channels,
    flip,
    LEVELS: tl.constexpr,
    AREA: tl.constexpr,
    SLOTS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Writes `taps[branch, band, slot, channel]`: the scaled weights, and then the scaled bias."""
    channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    slot = tl.arange(0, SLOTS)[:, None]
    tap = tl.where(flip != 0, AREA - 1 - slot, slot)
    band = tl.program_id(1) % 4
    valid = channel < channels
    for branch in tl.static_range(len(weights)):
        if tl.program_id(1) // 4 == branch:
            index = 4 * channel + band if branch < LEVELS else channel
            value = tl.load(weights[branch] + index * AREA + tap, valid & (slot < AREA), other=0.0)
            value = value.to(tl.float32)
            if branch < LEVELS:
                value *= 0.25 ** (branch + 1)  # each transform's 1/2, on the way down and up
            elif bias is not None:
                value = tl.where(slot == AREA, tl.load(bias + channel, valid).to(tl.float32), value)
            value *= tl.load(scales[branch] + index, valid).to(tl.float32)
            place = (tl.program_id(1) * (AREA + 1) + slot) * channels + channel
            tl.store(taps + place, value, valid & (slot <= AREA))


@triton.jit
def _load_taps(taps, channels, COUNT: tl.constexpr):
    values = ()
    for i in tl.static_range(COUNT):
        values += (tl.load(taps + i * channels),)
    return values


@triton.jit
def _feed(sums, pixels, taps, K: tl.constexpr):
    """Adds a row of input to the K - 1 unfinished rows of output, and starts another.

    Returns the row that this finishes, and the new unfinished rows, oldest first.
    """
    COUNT: tl.constexpr = len(pixels) - K + 1
    rows = ()
    for age in tl.static_range(K):
        row = ()
        for i in tl.static_range(COUNT):
            for k in tl.static_range(K):
                tap = taps[(K - 1 - age) * K + k]
                if k > 0:
                    total = tl.fma(tap, pixels[i + k], total)  # noqa: F821
                elif age < K - 1:
                    total = tl.fma(tap, pixels[i], sums[age][i])
                else:
                    total = tap * pixels[i]
            row += (total,)
        rows += (row,)
    return rows[0], part(rows, 1, K - 1)


@triton.jit(
    do_not_specialize=["planes", "channels", "height", "width", "strip"],
    do_not_specialize_on_alignment=["taps", "base_taps", "step"],
)
def convolve_level(
    x,
    y,
    coarse,
    taps,
    base_taps,
    planes,
    channels,
    height,
    width,
    step,
    strip,
    K: tl.constexpr,
    SPAN: tl.constexpr,
    PAIRED: tl.constexpr,
    THREADS: tl.constexpr,
    PREFETCH: tl.constexpr,
):
    """y = inverse(filter(bands of x), with `coarse` added to band 0) + base branch.

    A thread writes `strip` rows and SPAN columns of 2x2 blocks in one plane.
    """
    PAD: tl.constexpr = K // 2
    WINDOW: tl.constexpr = 2 * (SPAN + K - 1)
    rows, columns = (height + 1) // 2, (width + 1) // 2
    spans, strips = tl.cdiv(columns, SPAN), tl.cdiv(rows, strip)
    thread = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)
    place = thread // step
    column = (place % spans).to(tl.int32) * SPAN
    first = (place // spans % strips).to(tl.int32) * strip
    plane = place // spans // strips * step + thread % step
    first = tl.where(plane < planes, first, rows + K)  # spare threads work below the image

    offset = plane_offset(plane, height, width, step)
    source, target = (x, offset, height, width, step), (y, offset, height, width, step)
    if coarse is not None:
        below = (coarse, plane_offset(plane, rows, columns, step), rows, columns, step)
    channel = (plane % channels).to(tl.int32)
    zero = tl.zeros((THREADS,), tl.float32)
    filters = ()
    for band in tl.static_range(4):
        filters += (_load_taps(taps + band * (K * K + 1) * channels + channel, channels, K * K),)
    sums = repeat(repeat(repeat(zero, SPAN), K - 1), 4)
    if base_taps is not None:
        base_filter = _load_taps(base_taps + channel, channels, K * K + 1)
        base_sums = repeat(repeat(zero, 2 * SPAN), K - 1)
        # The base branch finishes a row PAD rows of pixels before the bands do.
        waiting = repeat(repeat(zero, 2 * SPAN), PAD)

    if PREFETCH:
        next_top = load_row(source, 2 * (first - PAD), 2 * (column - PAD), WINDOW, PAIRED)
        next_bottom = load_row(source, 2 * (first - PAD) + 1, 2 * (column - PAD), WINDOW, PAIRED)
    for i in range(1 - K, strip):
        row = first + i
        if PREFETCH:
            top, bottom = widen(next_top), widen(next_bottom)
            next_top = load_row(source, 2 * (row + PAD) + 2, 2 * (column - PAD), WINDOW, PAIRED)
            next_bottom = load_row(source, 2 * (row + PAD) + 3, 2 * (column - PAD), WINDOW, PAIRED)
        else:
            top = widen(load_row(source, 2 * (row + PAD), 2 * (column - PAD), WINDOW, PAIRED))
            bottom = widen(
                load_row(source, 2 * (row + PAD) + 1, 2 * (column - PAD), WINDOW, PAIRED)
            )
        row = tl.where(i < 0, -1, row)  # the first rows only fill the sums
        if coarse is not None:
            added = load_row(below, row, column, SPAN, False)
        if base_taps is not None:
            for half in tl.static_range(2):
                pixels = part(bottom if half else top, PAD, WINDOW - 2 * PAD)
                finished, base_sums = _feed(base_sums, pixels, base_filter, K)
                waiting += (finished,)
            base, waiting = part(waiting, 0, 2), part(waiting, 2, PAD)
        band0, band2 = half_haar(top, bottom, 1.0)
        band1, band3 = half_haar(top, bottom, -1.0)
        bands, done, unfinished = (band0, band1, band2, band3), (), ()
        for band in tl.static_range(4):
            band_row, band_sums = _feed(sums[band], bands[band], filters[band], K)
            done += (band_row,)
            unfinished += (band_sums,)
        sums = unfinished

        for half in tl.static_range(2):
            out = ()
            for j in tl.static_range(SPAN):
                low = done[0][j]
                if coarse is not None:
                    low += added[j]
                if base_taps is not None:
                    low += base_filter[K * K]
                low += (1 - 2 * half) * done[1][j]
                high = done[2][j] + (1 - 2 * half) * done[3][j]
                left, right = low + high, low - high
                if base_taps is not None:
                    left, right = left + base[half][2 * j], right + base[half][2 * j + 1]
                out += (left, right)
            store_row(target, 2 * row + half, 2 * column, out, PAIRED)
