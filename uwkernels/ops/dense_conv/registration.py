"""The dense convolution op. It is for inference only."""

import math
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import has_wide_vectors, native, uses_reference
from uwkernels.ops.dense_conv.weights import WINOGRAD_SIDE
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.library import fake, operator
from uwkernels.ops.sizes import ceil_div


def suits(shape: Geometry) -> bool:
    size, stride = shape.kernel_h, shape.stride_h
    return (
        has_wide_vectors()
        and shape.kernel_w == size in (1, 3)
        and shape.options == ((stride, stride), (size // 2, size // 2), (1, 1), 1)
        and shape.in_channels >= 16  # oneDNN is the faster on an RGB image
        and shape.out_channels % 16 == 0
    )


def accepts(x: Tensor, shape: Geometry) -> bool:
    fits = x.is_cpu and x.dtype == torch.float32 and x.ndim == 4 and x.shape[1] == shape.in_channels
    return fits and not uses_reference(x)


def as_rows(maps: Tensor) -> Tensor:
    """`[N, H, W, C]`, copied only if a pixel's channels do not lie together."""
    rows = maps.permute(0, 2, 3, 1)
    return rows if rows.stride(3) == 1 else rows.contiguous()


def _new_rows(x: Tensor, arranged: Tensor, stride: int) -> Tensor:
    images, _, height, width = x.shape
    size = images, ceil_div(height, stride), ceil_div(width, stride), 16 * arranged.shape[1]
    return x.new_empty(size)


@operator
def dense_conv(x: Tensor, arranged: Tensor, bias: Tensor | None, stride: int, silu: bool) -> Tensor:
    """The result is channels-last."""
    out = _new_rows(x, arranged, stride)
    if out.numel():
        rows = as_rows(x)
        size = math.isqrt(arranged.shape[0])
        if size == WINOGRAD_SIDE:
            native().winograd_conv(rows, arranged, bias, silu, out)
        else:
            sides = size, size, stride, stride, size // 2, size // 2, 1, 1
            native().direct_conv(
                rows, arranged, bias, Geometry(x.shape[1], out.shape[3], *sides, 1), silu, out
            )
    return out.permute(0, 3, 1, 2)


@fake(dense_conv)
def _(x: Tensor, arranged: Tensor, bias: Any, stride: int, silu: Any) -> Tensor:
    return _new_rows(x, arranged, stride).permute(0, 3, 1, 2)
