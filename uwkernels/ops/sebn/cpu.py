"""SeBN in C++. Tensors are grids, as `layout.as_grid` makes them, or float32 `[T, C]` tables."""

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened, widened_output


def batch_tables(
    x: Tensor, channels_last: bool, weight: Tensor, bias: Tensor, n: float, eps: float, out: Tensor
) -> None:
    mean, var = out[0], out[1]
    native().moments(widened(x), channels_last, mean, var)
    native().norm_tables(mean, var, weight, bias, n, eps, out)


def gradient_sums(x: Tensor, grad: Tensor, channels_last: bool) -> Tensor:
    """`[2, T, parts, C]`: parts of the sums of `grad` and of `grad * x`."""
    sums = x.new_empty(2, x.shape[0], 1, x.shape[3], dtype=torch.float32)
    native().gradient_sums(widened(x), widened(grad), channels_last, sums)
    return sums


def gradient_tables(
    sums: Tensor, tables: Tensor, n: float, eps: float, share: float, out: Tensor
) -> None:
    """The gradients of the weight and bias, and the slope and offset in x of that of x.

    `share` is each element's weight in the mean and variance.
    """
    native().gradient_tables(sums, tables, n, eps, share, out)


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
