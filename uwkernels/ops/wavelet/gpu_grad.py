# mypy: allow-untyped-defs, disable-error-code="assignment,misc"
"""The gradients of the wavelet convolution's filters in Triton, summed in a fixed order."""

import triton
import triton.language as tl

from uwkernels.ops.wavelet.gpu_rows import advance, half_haar, load_row, seek


@triton.jit
def _read(batch, cursor, channel, column, sign, COUNT: tl.constexpr, PAIRED: tl.constexpr):
    """A row of each of the two bands that `sign` selects or, without one, a row of pixels."""
    image, row = cursor
    if sign is None:
        return (load_row(batch, image, channel, row, column, COUNT, PAIRED),)
    else:
        top = load_row(batch, image, channel, 2 * row, 2 * column, 2 * COUNT, PAIRED)
        bottom = load_row(batch, image, channel, 2 * row + 1, 2 * column, 2 * COUNT, PAIRED)
        return half_haar(top, bottom, sign)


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


@triton.jit
def _assign(warp, member, shares, FILTERS: tl.constexpr, GROUP: tl.constexpr, WARPS: tl.constexpr):
    """Which half of the bands and which share a warp takes, and a member's channel."""
    warp += tl.program_id(0) * WARPS
    return warp % FILTERS, warp // FILTERS % shares, warp // FILTERS // shares * GROUP + member


@triton.jit(
    do_not_specialize=["images", "channels", "height", "width", "strip", "shares"],
    do_not_specialize_on_alignment=["step"],
)
def correlate(
    x,
    grad,
    partial,
    images,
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
    WARPS: tl.constexpr,
):
    """Writes `partial[filter, share, slot]`: a share of each tap's sum, then of the gradient's.

    A warp takes a share of GROUP channels, and a thread `strip` rows and SPAN columns of one: of
    two of its BANDS, as four would not fit in registers, or else of its pixels.
    """
    PAD: tl.constexpr = K // 2
    FILTERS: tl.constexpr = 2 if BANDS else 1
    REACH: tl.constexpr = PAD + PAD % 2 if PAIRED and not BANDS else PAD  # keeps pairs aligned
    period = (height + FILTERS - 1) // FILTERS + PAD
    spans = tl.cdiv(width, FILTERS * SPAN)
    thread = tl.arange(0, 32 * WARPS)
    half, share, channel = _assign(thread // 32, thread % GROUP, shares, FILTERS, GROUP, WARPS)
    place = share * (32 // GROUP) + thread % 32 // GROUP
    column, first = place % spans * SPAN, (place // spans).to(tl.int64) * strip
    at_input, at_output = seek(first, period), seek(first - PAD, period)
    inputs = (x, images, channels, height, width, step)
    outputs = (grad, images, channels, height, width, step)

    sign = 1.0 - 2.0 * half if BANDS else None
    zero = tl.zeros((32 * WARPS,), tl.float32)
    sums, total = ((zero,) * (K * K),) * FILTERS, zero
    grads = (((zero,) * SPAN,) * FILTERS,) * (K - 1)
    for _ in range(K - 1):
        grads += (_read(outputs, at_output, channel, column, sign, SPAN, PAIRED),)
        grads, at_output = grads[1:], advance(at_output, period)
    for _ in range(strip):
        grads += (_read(outputs, at_output, channel, column, sign, SPAN, PAIRED),)
        pixels = _read(inputs, at_input, channel, column - REACH, sign, SPAN + 2 * REACH, PAIRED)
        at_input, at_output = advance(at_input, period), advance(at_output, period)
        updated = ()
        for f in tl.static_range(FILTERS):
            updated += (_correlate(sums[f], pixels[f][REACH - PAD :], grads, f, K),)
        if not BANDS:
            for j in tl.static_range(SPAN):
                total += grads[PAD][0][j]
        sums, grads = updated, grads[1:]

    owner = tl.arange(0, WARPS * GROUP)[:, None]
    half, share, channel = _assign(owner // GROUP, owner % GROUP, shares, FILTERS, GROUP, WARPS)
    for f in tl.static_range(FILTERS):
        slots = _stack(sums[f] + (total,) + (zero,) * (SLOTS - K * K - 1))
        slots = tl.sum(tl.reshape(slots, (WARPS, 32 // GROUP, GROUP, SLOTS)), 1)
        index = 4 * channel + 2 * f + half if BANDS else channel
        start = partial + (index.to(tl.int64) * shares + share) * SLOTS
        slots = tl.reshape(slots, (WARPS * GROUP, SLOTS))
        tl.store(start + tl.arange(0, SLOTS)[None, :], slots, channel < channels)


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
