# mypy: allow-untyped-defs
"""The gradients of the wavelet convolution's filters in Triton, summed in a fixed order."""

import triton
import triton.language as tl

from uwkernels.ops.wavelet.gpu_rows import half_haar, load_row, part, plane_offset, repeat, widen


@triton.jit
def _read(image, row, column, sign, COUNT: tl.constexpr, BANDS: tl.constexpr, PAIRED: tl.constexpr):
    """A row of each of two bands, or one row of pixels."""
    if BANDS:
        top = widen(load_row(image, 2 * row, 2 * column, 2 * COUNT, PAIRED))
        bottom = widen(load_row(image, 2 * row + 1, 2 * column, 2 * COUNT, PAIRED))
        return half_haar(top, bottom, sign)
    else:
        return (widen(load_row(image, row, column, COUNT, PAIRED)),)


@triton.jit
def _correlate(sums, pixels, grads, which: tl.constexpr, K: tl.constexpr):
    """Adds the products of one row of input with the K rows of gradient that it reached."""
    updated = ()
    for tap in tl.static_range(K * K):
        grad, total = grads[K - 1 - tap // K][which], sums[tap]
        for i in tl.static_range(len(grad)):
            total = tl.fma(grad[i], pixels[i + tap % K], total)
        updated += (total,)
    return updated


@triton.jit
def _stack(values):
    """A power of two of tensors, as one with further dimensions of 2."""
    if len(values) == 1:
        return values[0]
    else:
        pairs = ()
        for i in tl.static_range(len(values) // 2):
            pairs += (tl.join(values[i], values[i + len(values) // 2]),)
        return _stack(pairs)


@triton.jit(
    do_not_specialize=["batch", "channels", "height", "width", "strip", "shares"],
    do_not_specialize_on_alignment=["step"],
)
def correlate(
    x,
    grad,
    partial,
    batch,
    channels,
    height,
    width,
    step,
    strip,
    shares,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    BANDS: tl.constexpr,
    SPAN: tl.constexpr,
    PAIRED: tl.constexpr,
    GROUP: tl.constexpr,
    THREADS: tl.constexpr,
):
    """Writes `partial[filter, share, slot]`: a share of each tap's sum, then of the gradient's.

    A program takes GROUP channels, and a thread `strip` rows and SPAN columns of one plane: of two
    of its BANDS, as four would not fit in registers, or else of its pixels.
    """
    PAD: tl.constexpr = K // 2
    FILTERS: tl.constexpr = 2 if BANDS else 1
    LEAD: tl.constexpr = PAD % 2 if PAIRED and not BANDS else 0  # keeps the pairs aligned
    rows, columns = (height + FILTERS - 1) // FILTERS, (width + FILTERS - 1) // FILTERS
    spans, strips = tl.cdiv(columns, SPAN), tl.cdiv(rows, strip)
    half, program = tl.program_id(0) % FILTERS, tl.program_id(0) // FILTERS
    groups = tl.cdiv(channels, GROUP)
    group, share = program % groups, program // groups
    channel = group * GROUP + tl.arange(0, THREADS) % GROUP
    place = share.to(tl.int64) * (THREADS // GROUP) + tl.arange(0, THREADS) // GROUP
    column = (place % spans).to(tl.int32) * SPAN
    first = (place // spans % strips).to(tl.int32) * strip
    image = place // spans // strips
    first = tl.where((image < batch) & (channel < channels), first, rows + K)

    offset = plane_offset(image * channels + channel, height, width, step)
    inputs, outputs = (x, offset, height, width, step), (grad, offset, height, width, step)
    sign = 1.0 - 2.0 * half
    zero = tl.zeros((THREADS,), tl.float32)
    sums, total = repeat(repeat(zero, K * K), FILTERS), zero
    grads = ()
    for i in tl.static_range(K - 1):
        grads += (_read(outputs, first - PAD + i, column, sign, SPAN, BANDS, PAIRED),)
    for i in range(strip):
        grads += (_read(outputs, first + i + PAD, column, sign, SPAN, BANDS, PAIRED),)
        pixels = _read(
            inputs, first + i, column - PAD - LEAD, sign, SPAN + 2 * (PAD + LEAD), BANDS, PAIRED
        )
        updated = ()
        for f in tl.static_range(FILTERS):
            updated += (_correlate(sums[f], part(pixels[f], LEAD, SPAN + K - 1), grads, f, K),)
        if not BANDS:
            for j in tl.static_range(SPAN):
                total += grads[PAD][0][j]
        sums, grads = updated, part(grads, 1, K - 1)

    own = group * GROUP + tl.arange(0, GROUP)[:, None]
    for f in tl.static_range(FILTERS):
        slots = _stack(sums[f] + (total,) + repeat(zero, SLOTS - K * K - 1))
        slots = tl.sum(tl.reshape(slots, (THREADS // GROUP, GROUP, SLOTS)), 0)
        index = 4 * own + 2 * f + half if BANDS else own
        start = (index.to(tl.int64) * shares + share) * SLOTS
        tl.store(partial + start + tl.arange(0, SLOTS)[None, :], slots, own < channels)


@triton.jit(do_not_specialize=["shares"])
def unfold(
    partial,
    weight,
    scale,
    bias,
    grad_weight,
    grad_scale,
    grad_bias,
    shares,
    factor,
    AREA: tl.constexpr,
    SLOTS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Adds up one filter's shares, and passes them back through `fold`."""
    index = tl.program_id(0).to(tl.int64)
    slot = tl.arange(0, SLOTS)
    value = tl.load(weight + index * AREA + slot, slot < AREA, other=0.0).to(tl.float32)
    if bias is not None:
        value = tl.where(slot == AREA, tl.load(bias + index).to(tl.float32), value)
    gain = tl.load(scale + index).to(tl.float32)
    sums = tl.zeros((BLOCK, SLOTS), tl.float32)
    for first in range(0, shares, BLOCK):
        share = first + tl.arange(0, BLOCK)[:, None]
        sums += tl.load(
            partial + (index * shares + share) * SLOTS + slot, share < shares, other=0.0
        )
    grad = tl.sum(sums, 0) * factor
    tl.store(grad_weight + index * AREA + slot, grad * gain, slot < AREA)
    tl.store(grad_scale + index, tl.sum(grad * value))
    if bias is not None:
        tl.store(grad_bias + index + 0 * slot, grad * gain, slot == AREA)
