"""Launches the Triton kernels of the wavelet ops."""

from typing import NamedTuple

import torch
from torch import Tensor

from uwkernels.ops.launch import launch, processors
from uwkernels.ops.sizes import ceil_div
from uwkernels.ops.wavelet import gpu_conv, gpu_grad
from uwkernels.ops.wavelet.filters import Filters
from uwkernels.ops.wavelet.gpu_haar import haar
from uwkernels.ops.wavelet.layout import halved, is_channels_last
from uwkernels.ops.wavelet.levels import level_factor, pyramid

__all__ = ["convolve", "convolve_backward", "haar"]


class _Tiles(NamedTuple):
    span: int  # the columns that a thread takes
    resident: int  # the threads that then fit in a multiprocessor's registers


# By kernel size, for filtering a level and for the gradients of its bands' and base's filters.
# Tuned on an H100.
_TILES = {
    1: (_Tiles(4, 256), _Tiles(4, 512), _Tiles(8, 512)),
    3: (_Tiles(4, 256), _Tiles(4, 512), _Tiles(8, 512)),
    5: (_Tiles(2, 256), _Tiles(4, 384), _Tiles(8, 512)),
    7: (_Tiles(1, 256), _Tiles(4, 256), _Tiles(8, 256)),
    9: (_Tiles(1, 256), _Tiles(2, 256), _Tiles(4, 256)),
}
_LONGEST_STRIP = 64  # unless the images' channels and columns alone fill the GPU


def _step(x: Tensor) -> int:
    return x.shape[1] if is_channels_last(x) else 1


def _paired(x: Tensor) -> bool:
    """Whether each two neighbouring pixels can be one load."""
    return _step(x) == 1 and x.shape[3] % 2 == 0


def _slots(filters: Filters) -> int:
    """A power of two with room for a filter's taps and a bias."""
    return 1 << (filters.size**2).bit_length()


def _strips(x: Tensor, rows: int, size: int, threads: int, resident: int) -> tuple[int, int]:
    """The length and number of the strips, of `threads` each, that cut the chain of images.

    A strip pays for `size - 1` rows before it starts, so they are as long as will fill the GPU a
    whole number of times, at `resident` threads to a multiprocessor.
    """
    chain = x.shape[0] * (rows + size // 2) - size // 2
    wave = processors(x) * resident
    waves = ceil_div(chain * threads, wave * _LONGEST_STRIP)
    length = max(ceil_div(chain, max(waves * wave // threads, 1)), 2)
    return length, ceil_div(chain, length)


def _fold(filters: Filters, channels: int, flip: bool) -> Tensor:
    weights, scales, bias, levels = filters
    area, block = filters.size**2, 16
    taps = weights[0].new_empty((len(weights), 4, area + 1, channels), dtype=torch.float32)
    launch(
        gpu_conv.fold,
        (ceil_div(channels, block), 4 * levels + filters.has_base),
        *(taps, tuple(weights), tuple(scales), None if flip else bias, channels, int(flip)),
        *(levels, area, _slots(filters), block),
    )
    return taps


def _convolve_level(
    x: Tensor, y: Tensor, coarse: Tensor | None, taps: Tensor, base_taps: Tensor | None, size: int
) -> None:
    batch, channels, height, width = x.shape
    rows, columns = halved(x)
    (span, resident), threads = _TILES[size][0], 64
    programs = ceil_div(channels * ceil_div(columns, span), threads)
    strip, strips = _strips(x, rows, size, programs * threads, resident)
    launch(
        gpu_conv.convolve_level,
        (programs * strips,),
        *(x, y, coarse, taps, base_taps, batch, channels, height, width, _step(x)),
        *(strip, size, span, _paired(x), threads),
        num_warps=threads // 32,
    )


def _cascade(images: list[Tensor], filters: Filters, y: Tensor, flip: bool) -> None:
    taps = _fold(filters, y.shape[1], flip)
    coarse = None
    for level in reversed(range(filters.levels)):
        out = torch.empty_like(images[level]) if level else y
        base_taps = taps[-1] if filters.has_base and not level else None
        _convolve_level(images[level], out, coarse, taps[level], base_taps, filters.size)
        coarse = out


def _correlate(x: Tensor, grad: Tensor, filters: Filters, bands: bool) -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = halved(x) if bands else (height, width)
    halves, step = (2 if bands else 1), _step(x)
    span, resident = _TILES[filters.size][1 if bands else 2]
    # A warp takes neighbouring channels where they are neighbours in memory.
    group, warps = 16 if step > 8 else 4 if step > 1 else 1, 4
    spans, groups = ceil_div(columns, span), ceil_div(channels, group)
    strip, strips = _strips(x, rows, filters.size, groups * group * spans * halves, resident)
    shares = ceil_div(spans * strips, 32 // group)
    slots = _slots(filters)
    partial = x.new_empty((channels * halves**2, shares, slots), dtype=torch.float32)
    launch(
        gpu_grad.correlate,
        (ceil_div(shares * groups * halves, warps),),
        *(x, grad, partial, batch, channels, height, width, step, strip, shares),
        *(filters.size, slots, bands, span, _paired(x), group, warps),
        num_warps=warps,
    )
    return partial


def convolve(x: Tensor, filters: Filters, y: Tensor) -> None:
    _cascade(pyramid(x, filters.levels, haar), filters, y, flip=False)


def convolve_backward(
    grad: Tensor, x: Tensor, filters: Filters, grad_x: Tensor | None, grads: Filters | None
) -> None:
    grad_images = pyramid(grad, filters.levels, haar)
    if grad_x is not None:
        # The convolution's transpose is the same convolution with its filters flipped.
        _cascade(grad_images, filters, grad_x, flip=True)
    if grads is None:
        return
    images = pyramid(x, filters.levels, haar)
    for branch, (weight, scale) in enumerate(zip(filters.weights, filters.scales, strict=True)):
        bands = branch < filters.levels
        level = branch if bands else 0
        partial = _correlate(images[level], grad_images[level], filters, bands)
        bias, grad_bias = (None, None) if bands else (filters.bias, grads.bias)
        count, shares, slots = partial.shape
        launch(
            gpu_grad.unfold,
            (count,),
            *(partial, weight, scale, bias, grads.weights[branch], grads.scales[branch], grad_bias),
            *(shares, level_factor(level) if bands else 1.0, filters.size**2, slots, 64),
        )
