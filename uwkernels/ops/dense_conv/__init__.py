"""Dense convolution with bias and SiLU, for `freeze` on a CPU. Its reference is `F.conv2d`."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.backends import native, uses_reference
from uwkernels.ops.library import fake, operator
from uwkernels.ops.sizes import ceil_div

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # and infinity, as in csrc/cpu/winograd.cpp


def suits(conv: nn.Conv2d) -> bool:
    size, stride = conv.kernel_size[0], conv.stride[0]
    form = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    return (
        form == ((size, size), (stride, stride), (size // 2, size // 2), (1, 1), 1)
        and size in (1, 3)
        and conv.padding_mode == "zeros"
        and conv.in_channels >= 16  # oneDNN is the faster on an RGB image
        and conv.out_channels % 16 == 0
    )


def arrange(weight: Tensor, stride: int, pixels: int) -> Tensor:
    """`[taps, out / 16, in, 16]`; or Winograd's 36 points, if so many output pixels repay them."""
    if weight.shape[-1] == 3 and stride == 1 and weight.shape[1] % 16 == 0 and pixels >= 256:
        return to_winograd_points(_in_bands(weight).double()).to(weight.dtype)
    return _in_bands(weight)


def to_winograd_points(taps: Tensor, flipped: bool = False) -> Tensor:
    """From `[9, ...]` to `[36, ...]`."""
    return (_point_matrix(taps.dtype, flipped) @ taps.flatten(1)).unflatten(1, taps.shape[1:])


@functools.cache
def _point_matrix(dtype: torch.dtype, flipped: bool) -> Tensor:
    rows = [
        [p**power / math.prod(p - q for q in _POINTS if q != p) for power in range(3)]
        for p in _POINTS
    ]
    side = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    matrix = torch.kron(side, side).to(dtype)
    return matrix.flip(1) if flipped else matrix


def _in_bands(weight: Tensor) -> Tensor:
    return weight.flatten(2).unflatten(0, (-1, 16)).permute(3, 0, 2, 1).contiguous()


def accepts(x: Tensor, arranged: Tensor) -> bool:
    alike = x.is_cpu and arranged.is_cpu and x.dtype == arranged.dtype == torch.float32
    return alike and x.ndim == 4 and x.shape[1] == arranged.shape[2] and not uses_reference(x)


def _new_output(x: Tensor, arranged: Tensor, bias: Any, stride: int, silu: Any) -> Tensor:
    height, width = (ceil_div(side, stride) for side in x.shape[2:])
    return x.new_empty(x.shape[0], height, width, 16 * arranged.shape[1]).permute(0, 3, 1, 2)


@operator
def dense_conv(x: Tensor, arranged: Tensor, bias: Tensor | None, stride: int, silu: bool) -> Tensor:
    """The result is channels-last."""
    out = _new_output(x, arranged, bias, stride, silu)
    if out.numel():
        rows, out_rows = x.permute(0, 2, 3, 1), out.permute(0, 2, 3, 1)
        rows = rows if rows.stride(3) == 1 else rows.contiguous()
        size = math.isqrt(arranged.shape[0])
        if size == len(_POINTS) + 1:
            native().winograd_conv(rows, arranged, bias, silu, out_rows)
        else:
            native().direct_conv(rows, arranged, bias, size, stride, silu, out_rows)
    return out


fake(dense_conv)(_new_output)
