# mypy: allow-untyped-defs, disable-error-code="assignment,misc"
"""Rows of pixels held in registers.

Triton cannot shift a tile, and a filter that reloads its input for each tap is bound by loads. So
the convolution kernels are written for one thread: a tensor has one element per thread, and a
tuple of tensors is an array in each thread's registers.

A thread walks down a strip of one channel. So that strips can have any length, the images of a
batch are chained, with as many rows of zeros between them as a filter reaches.

A `batch` is `(data, images, channels, height, width, step)`, where `step` is the distance between
columns: 1, or the number of channels. A `cursor` is `(image, row)`.
"""

import triton
import triton.language as tl


@triton.jit
def seek(position, period):
    """The cursor for a row of the chain, which has `period` rows for each image."""
    image = tl.maximum(position, 0) // period
    return image.to(tl.int32), (position - image * period).to(tl.int32)


@triton.jit
def advance(cursor, period):
    image, row = cursor
    last = row + 1 == period
    return image + last.to(tl.int32), tl.where(last, 0, row + 1)


@triton.jit
def _locate(batch, image, channel, row, column, PAIRED: tl.constexpr):
    """Pointers to a pixel or a pair of them, and the width of its row: 0 outside the batch."""
    data, images, channels, height, width, step = batch
    area = height.to(tl.int64) * width
    start = image * (channels * area) + row.to(tl.int64) * width * step
    start += channel * tl.where(step == 1, area, 1) + column.to(tl.int64) * step
    if PAIRED:
        start = (start >> 1) * 2  # it is even already, but the compiler cannot tell
        start = start[:, None] + tl.arange(0, 2)[None, :]
    inside = (image < images) & (channel < channels) & (row >= 0) & (row < height)
    return data + start, tl.where(inside, width, 0).to(tl.uint32)


@triton.jit
def load_row(batch, image, channel, row, column, COUNT: tl.constexpr, PAIRED: tl.constexpr):
    """`COUNT` pixels in float32, 0 outside. `PAIRED` promises aligned pairs of neighbours."""
    start, limit = _locate(batch, image, channel, row, column, PAIRED)
    pixels = ()
    for i in tl.static_range(0, COUNT, 2 if PAIRED else 1):
        inside = (column + i).to(tl.uint32) < limit
        if PAIRED:
            left, right = tl.split(tl.load(start + i, inside[:, None], other=0.0).to(tl.float32))
            pixels += (left, right)
        else:
            pixels += (tl.load(start + i * batch[5], inside, other=0.0).to(tl.float32),)
    return pixels


@triton.jit
def store_row(batch, image, channel, row, column, pixels, PAIRED: tl.constexpr):
    start, limit = _locate(batch, image, channel, row, column, PAIRED)
    for i in tl.static_range(0, len(pixels), 2 if PAIRED else 1):
        inside = (column + i).to(tl.uint32) < limit
        if PAIRED:
            tl.store(start + i, tl.join(pixels[i], pixels[i + 1]), inside[:, None])
        else:
            tl.store(start + i * batch[5], pixels[i], inside)


@triton.jit
def half_haar(top, bottom, sign):
    """Two rows of bands, without their factor 1/2: bands 0 and 2 for sign 1, 1 and 3 for -1."""
    low, high = (), ()
    for i in tl.static_range(0, len(top), 2):
        left, right = top[i] + sign * bottom[i], top[i + 1] + sign * bottom[i + 1]
        low += (left + right,)
        high += (left - right,)
    return low, high
