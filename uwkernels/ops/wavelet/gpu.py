"""Launches the Triton kernels of the wavelet ops."""

import torch
import triton
from torch import Tensor

from uwkernels.ops.launch import launch
from uwkernels.ops.wavelet import gpu_conv, gpu_grad
from uwkernels.ops.wavelet.filters import Filters
from uwkernels.ops.wavelet.gpu_haar import haar
from uwkernels.ops.wavelet.layout import halved, is_channels_last
from uwkernels.ops.wavelet.levels import level_factor, pyramid

__all__ = ["convolve", "convolve_backward", "haar"]

T = dict(
    const=False,
    span=2,
    threads=64,
    prefetch=False,
    strip=None,
    gspan=4,
    bspan=8,
    gthreads=None,
    group=16,
    gstrip=None,
)


def _step(x: Tensor) -> int:
    return x.shape[1] if is_channels_last(x) else 1


def _s(step: int) -> int:
    return triton.language.constexpr(step) if T["const"] else step


def _paired(x: Tensor) -> bool:
    """Whether each two neighbouring pixels can be one load."""
    return _step(x) == 1 and x.shape[3] % 2 == 0


def _slots(filters: Filters) -> int:
    return triton.next_power_of_2(filters.size**2 + 1)


def _strip(rows: int, threads_per_strip: int, wanted: int) -> int:
    strips = max(1, min(wanted // threads_per_strip, rows // 2))
    return triton.cdiv(rows, strips)


def _fold(filters: Filters, channels: int, flip: bool) -> Tensor:
    weights, scales, bias, levels = filters
    area, block = filters.size**2, 16
    taps = weights[0].new_empty((len(weights), 4, area + 1, channels), dtype=torch.float32)
    launch(
        gpu_conv.fold,
        (triton.cdiv(channels, block), 4 * levels + filters.has_base),
        *(taps, tuple(weights), tuple(scales), None if flip else bias, channels, int(flip)),
        *(levels, area, _slots(filters), block),
    )
    return taps


def _convolve_level(
    x: Tensor, y: Tensor, coarse: Tensor | None, taps: Tensor, base_taps: Tensor | None, size: int
) -> None:
    batch, channels, height, width = x.shape
    rows, columns = halved(x)
    span, threads = T["span"], T["threads"]
    per_strip = batch * channels * triton.cdiv(columns, span)
    strip = T["strip"] or _strip(rows, per_strip, 64000)
    launch(
        gpu_conv.convolve_level,
        (triton.cdiv(per_strip * triton.cdiv(rows, strip), threads),),
        *(x, y, coarse, taps, base_taps, batch * channels, channels, height, width, _s(_step(x))),
        *(strip, size, span, _paired(x), threads, T["prefetch"]),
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
    span = T["gspan"] if bands else T["bspan"]
    group, threads = (T["group"], T["gthreads"] or 128) if step > 1 else (1, 32)
    per_strip = batch * triton.cdiv(columns, span)
    strip = T["gstrip"] or _strip(rows, per_strip * channels * halves, 64000)
    shares = triton.cdiv(per_strip * triton.cdiv(rows, strip), threads // group)
    slots = _slots(filters)
    partial = x.new_empty((channels * halves**2, shares, slots), dtype=torch.float32)
    launch(
        gpu_grad.correlate,
        (shares * triton.cdiv(channels, group) * halves,),
        *(x, grad, partial, batch, channels, height, width, _s(step), strip, shares),
        *(filters.size, slots, bands, span, _paired(x), group, threads),
        num_warps=threads // 32,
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
