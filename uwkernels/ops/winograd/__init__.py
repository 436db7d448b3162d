"""Winograd's F(4x4, 3x3) convolution, for `freeze` on a CPU. Its reference is `F.conv2d`."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.backends import native, uses_reference
from uwkernels.ops.library import fake, operator

# Evaluates a filter at the points 0, 1, -1, 2, -2 and infinity; csrc/cpu/winograd.cpp has the rest.
_FILTER_TRANSFORM = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


def suits(conv: nn.Conv2d) -> bool:
    form = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    return (
        form == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and conv.padding_mode == "zeros"
        and conv.in_channels % 16 == conv.out_channels % 16 == 0
    )


def transform_weight(weight: Tensor) -> Tensor:
    """From `[out, in, 3, 3]` to `[36, out / 16, in, 16]`."""
    matrix = torch.tensor(_FILTER_TRANSFORM, dtype=torch.float64) / 24
    points = (matrix @ weight.double() @ matrix.T).flatten(2)
    return points.unflatten(0, (-1, 16)).permute(3, 0, 2, 1).to(weight.dtype).contiguous()


def accepts(x: Tensor, transformed: Tensor) -> bool:
    alike = x.is_cpu and transformed.is_cpu and x.dtype == transformed.dtype == torch.float32
    return alike and x.ndim == 4 and x.shape[1] == transformed.shape[2] and not uses_reference(x)


def _new_output(x: Tensor, transformed: Tensor, *others: Any) -> Tensor:
    images, _, height, width = x.shape
    return x.new_empty(images, height, width, 16 * transformed.shape[1]).permute(0, 3, 1, 2)


@operator
def conv3x3(x: Tensor, transformed: Tensor, bias: Tensor | None, silu: bool) -> Tensor:
    """With a padding of 1. The result is channels-last."""
    out, rows = _new_output(x, transformed), x.permute(0, 2, 3, 1)
    if out.numel():
        rows = rows if rows.stride(3) == 1 else rows.contiguous()
        native().winograd_conv(rows, transformed, bias, silu, out.permute(0, 2, 3, 1))
    return out


fake(conv3x3)(_new_output)
