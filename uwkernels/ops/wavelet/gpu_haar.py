# mypy: allow-untyped-defs, disable-error-code="assignment,misc"
"""The Haar transform in Triton."""

import math

import triton
import triton.language as tl
from torch import Tensor

from uwkernels.ops.launch import launch
from uwkernels.ops.sizes import ceil_div
from uwkernels.ops.wavelet.layout import halved

_RUN_BYTES = 8
_ITEMS = 128


@triton.jit
def _butterfly(a, b, c, d):
    """Twice the bands of the block [[a, b], [c, d]], or twice the block that has these bands."""
    top, top_change, bottom, bottom_change = a + b, a - b, c + d, c - d
    return top + bottom, top - bottom, top_change + bottom_change, top_change - bottom_change


@triton.jit
def _runs(base, starts, LENGTH: tl.constexpr):
    return base + starts[:, None] + tl.arange(0, LENGTH)[None, :]


@triton.jit
def _unzip(x):
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))


@triton.jit
def _load(pointers, masks, PARTS: tl.constexpr):
    """Four tiles, from `4 // PARTS` places where `PARTS` of them are interleaved."""
    tiles = ()
    for i in tl.static_range(4 // PARTS):
        tiles += (tl.load(pointers[i], masks[i], other=0.0).to(tl.float32),)
    if PARTS == 4:
        even, odd = _unzip(tiles[0])
        a, c = _unzip(even)
        b, d = _unzip(odd)
        tiles = (a, b, c, d)
    elif PARTS == 2:
        a, b = _unzip(tiles[0])
        c, d = _unzip(tiles[1])
        tiles = (a, b, c, d)
    return tiles


@triton.jit
def _store(pointers, masks, tiles, PARTS: tl.constexpr):
    a, b, c, d = tiles
    if PARTS == 4:
        tiles = (tl.interleave(tl.interleave(a, c), tl.interleave(b, d)),)
    elif PARTS == 2:
        tiles = (tl.interleave(a, b), tl.interleave(c, d))
    for i in tl.static_range(4 // PARTS):
        tl.store(pointers[i], tiles[i], masks[i])


@triton.jit(do_not_specialize=["items", "runs", "height", "width"])
def _haar(
    image,
    bands,
    items,
    runs,
    height,
    width,
    MODE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    ODD: tl.constexpr,
    RUN: tl.constexpr,
    ITEMS: tl.constexpr,
):
    # An item is RUN blocks of 2x2 pixels, neighbours in memory: `runs` span the channels or a row.
    item = tl.program_id(0).to(items.dtype) * ITEMS + tl.arange(0, ITEMS)  # 32 bits divide faster
    rows, columns = (height + 1) // 2, (width + 1) // 2
    run, line = item % runs, item // runs
    if CHANNELS_LAST:
        column, line = line % columns, line // columns
    row, outer = line % rows, line // rows
    valid = (item < items)[:, None]
    item, outer = item.to(tl.int64), outer.to(tl.int64)
    top = outer * height + 2 * row
    below = valid & (2 * row + 1 < height)[:, None]
    if CHANNELS_LAST:
        corner = (top * width + 2 * column) * runs + run
        right = (2 * column + 1 < width)[:, None]
        pixels, masks = (), (valid, valid & right, below, below & right)
        for i in tl.static_range(4):
            start = corner + (i // 2 * width + i % 2).to(tl.int64) * runs
            pixels += (_runs(image, start * RUN, RUN),)
        quads = (_runs(bands, item * 4 * RUN, 4 * RUN),)
    else:
        pixels, masks = (), (valid, below)
        for i in tl.static_range(2):
            # As a product, so that the compiler sees the alignment.
            start = (top + i) * width + 2 * run if ODD else ((top + i) * runs + run) * (2 * RUN)
            pixels += (_runs(image, start, 2 * RUN),)
        if ODD:
            inside = 2 * run[:, None] + tl.arange(0, 2)[None, :] < width
            masks = (valid & inside, below & inside)
        quads = ()
        for i in tl.static_range(4):
            quads += (_runs(bands, (item + (3 * outer + i) * rows * runs) * RUN, RUN),)

    PIXEL_PARTS: tl.constexpr = 1 if CHANNELS_LAST else 2
    BAND_PARTS: tl.constexpr = 4 if CHANNELS_LAST else 1
    if MODE == "inverse":
        a, b, c, d = _load(quads, (valid, valid, valid, valid), BAND_PARTS)
    else:
        a, b, c, d = _load(pixels, masks, PIXEL_PARTS)
    if MODE == "sum":
        tl.store(_runs(bands, item * RUN, RUN), (a + b) + (c + d), valid)
    else:
        result = _butterfly(a * 0.5, b * 0.5, c * 0.5, d * 0.5)
        if MODE == "inverse":
            _store(pixels, masks, result, PIXEL_PARTS)
        else:
            _store(quads, (valid, valid, valid, valid), result, BAND_PARTS)


def haar(image: Tensor, bands: Tensor, mode: str, channels_last: bool) -> None:
    """`mode` is "forward", "inverse", or "sum", which writes only the sum of each 2x2 block."""
    batch, channels, height, width = image.shape
    rows, columns = halved(image)
    odd = not channels_last and width % 2 == 1
    length = channels if channels_last else columns
    run = 1 if odd else math.gcd(length, _RUN_BYTES // image.element_size())
    items = batch * channels * rows * columns // run
    launch(
        _haar,
        (ceil_div(items, _ITEMS),),
        *(image, bands, items, length // run, height, width),
        *(mode, channels_last, odd, run, _ITEMS),
    )
