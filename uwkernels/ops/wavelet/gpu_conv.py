# mypy: allow-untyped-defs, disable-error-code="assignment,misc"
"""One level of the wavelet convolution in Triton: transform, filter and inverse in one pass."""

import triton
import triton.language as tl

from uwkernels.ops.wavelet.gpu_rows import advance, half_haar, load_row, seek, store_row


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
            if age < K - 1:
                total = tl.fma(taps[(K - 1 - age) * K], pixels[i], sums[age][i])
            else:
                total = taps[0] * pixels[i]
            for k in tl.static_range(1, K):
                total = tl.fma(taps[(K - 1 - age) * K + k], pixels[i + k], total)
            row += (total,)
        rows += (row,)
    return rows[0], rows[1:]


@triton.jit(
    do_not_specialize=["images", "channels", "height", "width", "strip"],
    do_not_specialize_on_alignment=["taps", "base_taps", "step"],
)
def convolve_level(
    x,
    y,
    coarse,
    taps,
    base_taps,
    images,
    channels,
    height,
    width,
    step,
    strip,
    K: tl.constexpr,
    SPAN: tl.constexpr,
    PAIRED: tl.constexpr,
    THREADS: tl.constexpr,
):
    """y = inverse(filter(bands of x), with `coarse` added to band 0) + base branch.

    A thread writes `strip` rows and SPAN columns of 2x2 blocks in one channel.
    """
    PAD: tl.constexpr = K // 2
    WINDOW: tl.constexpr = 2 * (SPAN + K - 1)
    rows, columns = (height + 1) // 2, (width + 1) // 2
    spans = tl.cdiv(columns, SPAN)
    programs = tl.cdiv(channels * spans, THREADS)  # for each strip
    thread = tl.program_id(0) % programs * THREADS + tl.arange(0, THREADS)
    column = thread // step % spans * SPAN
    channel = thread // step // spans * step + thread % step
    first = (tl.program_id(0) // programs).to(tl.int64) * strip
    reading, writing = seek(first - PAD, rows + PAD), seek(first - 2 * PAD, rows + PAD)
    source = (x, images, channels, height, width, step)
    target = (y, images, channels, height, width, step)

    own = tl.minimum(channel, channels - 1)
    zero = tl.zeros((THREADS,), tl.float32)
    filters = ()
    for band in tl.static_range(4):
        filters += (_load_taps(taps + band * (K * K + 1) * channels + own, channels, K * K),)
    sums = (((zero,) * SPAN,) * (K - 1),) * 4
    if base_taps is not None:
        base_filter = _load_taps(base_taps + own, channels, K * K + 1)
        base_sums = ((zero,) * (2 * SPAN),) * (K - 1)
        # The base branch finishes a row PAD rows of pixels before the bands do.
        waiting = ((zero,) * (2 * SPAN),) * PAD

    for i in range(-2 * PAD, strip):
        image, row = reading
        top = load_row(source, image, channel, 2 * row, 2 * (column - PAD), WINDOW, PAIRED)
        bottom = load_row(source, image, channel, 2 * row + 1, 2 * (column - PAD), WINDOW, PAIRED)
        image, row = writing[0], tl.where(i < 0, -1, writing[1])  # the first rows only fill sums
        reading, writing = advance(reading, rows + PAD), advance(writing, rows + PAD)
        if coarse is not None:
            below = (coarse, images, channels, rows, columns, step)
            added = load_row(below, image, channel, row, column, SPAN, False)
        if base_taps is not None:
            for half in tl.static_range(2):
                pixels = (bottom if half else top)[PAD : WINDOW - PAD]
                finished, base_sums = _feed(base_sums, pixels, base_filter, K)
                waiting += (finished,)
            base, waiting = waiting[:2], waiting[2:]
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
            store_row(target, image, channel, 2 * row + half, 2 * column, out, PAIRED)
