"""SeBN in C++. Tensors are grids, as `layout.as_grid` makes them, or float32 `[T, C]` tables."""

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened, widened_output


def moments(x: Tensor, channels_last: bool, mean: Tensor, var: Tensor) -> None:
    native().moments(widened(x), channels_last, mean, var)


def gradient_sums(x: Tensor, grad: Tensor, channels_last: bool) -> Tensor:
    """`[2, T, C]`: the sums of `grad` and of `grad * x`."""
    sums = x.new_empty(2, x.shape[0], x.shape[3], dtype=torch.float32)
    native().gradient_sums(widened(x), widened(grad), channels_last, sums)
    return sums


def affine(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    other: Tensor | None,
    other_scale: Tensor | None,
    channels_last: bool,
    out: Tensor,
) -> None:
    """`out = x * scale + shift + other * other_scale`. `out` may be `other`."""
    with widened_output(out) as wide:
        native().affine(widened(x), scale, shift, widened(other), other_scale, channels_last, wide)
