# mypy: allow-untyped-defs
"""Rows of pixels held in registers.

Triton cannot shift a tile, and a filter that reloads its input for each tap is bound by loads. So
the convolution kernels are written for one thread: a tensor has one element per thread, and a
tuple of tensors is an array in each thread's registers. A thread walks down a strip of the image.

An image is `(data, plane, height, width, step)`: a pointer, the offset of each thread's plane, the
size, and the distance between columns, which is 1 or the number of channels.
"""

import triton
import triton.language as tl


@triton.jit
def repeat(value, COUNT: tl.constexpr):
    values = ()
    for _ in tl.static_range(COUNT):
        values += (value,)
    return values


@triton.jit
def part(values, FIRST: tl.constexpr, COUNT: tl.constexpr):
    chosen = ()
    for i in tl.static_range(COUNT):
        chosen += (values[FIRST + i],)
    return chosen


@triton.jit
def plane_offset(index, height, width, step):
    """Where plane `index`, which is `n * channels + c`, starts."""
    return index // step * step * height * width + index % step


@triton.jit
def _locate(image, row, column):
    """A pixel's offset, and the width of its row: 0 outside the image."""
    _, plane, height, width, step = image
    start = plane + (row.to(tl.int64) * width + column) * step
    return start, tl.where((row >= 0) & (row < height), width, 0).to(tl.uint32)


@triton.jit
def _locate_pairs(image, row, column):
    start, limit = _locate(image, row, column)
    start = (start >> 1) * 2  # it is even already, but the compiler cannot tell
    return start[:, None] + tl.arange(0, 2)[None, :], limit


@triton.jit
def load_row(image, row, column, COUNT: tl.constexpr, PAIRED: tl.constexpr):
    """`COUNT` pixels, 0 outside the image. `PAIRED` promises aligned pairs of neighbours."""
    pixels = ()
    if PAIRED:
        start, limit = _locate_pairs(image, row, column)
        start = image[0] + start
        for i in tl.static_range(0, COUNT, 2):
            inside = (column + i).to(tl.uint32) < limit
            left, right = tl.split(tl.load(start + i, inside[:, None], other=0.0))
            pixels += (left, right)
    else:
        start, limit = _locate(image, row, column)
        start = image[0] + start
        for i in tl.static_range(COUNT):
            inside = (column + i).to(tl.uint32) < limit
            pixels += (tl.load(start + i * image[4], inside, other=0.0),)
    return pixels


@triton.jit
def widen(pixels):
    wide = ()
    for i in tl.static_range(len(pixels)):
        wide += (pixels[i].to(tl.float32),)
    return wide


@triton.jit
def store_row(image, row, column, pixels, PAIRED: tl.constexpr):
    if PAIRED:
        start, limit = _locate_pairs(image, row, column)
        start = image[0] + start
        for i in tl.static_range(0, len(pixels), 2):
            inside = (column + i).to(tl.uint32) < limit
            tl.store(start + i, tl.join(pixels[i], pixels[i + 1]), inside[:, None])
    else:
        start, limit = _locate(image, row, column)
        start = image[0] + start
        for i in tl.static_range(len(pixels)):
            tl.store(start + i * image[4], pixels[i], (column + i).to(tl.uint32) < limit)


@triton.jit
def half_haar(top, bottom, sign):
    """Two rows of bands, without their factor 1/2: bands 0 and 2 for sign 1, 1 and 3 for -1."""
    low, high = (), ()
    for i in tl.static_range(0, len(top), 2):
        left, right = top[i] + sign * bottom[i], top[i + 1] + sign * bottom[i + 1]
        low += (left + right,)
        high += (left - right,)
    return low, high
