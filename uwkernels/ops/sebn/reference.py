"""The definition of separated batch normalisation: eq. 17-19 of the SU-YOLO paper."""

import torch
from torch import Tensor


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and biased variance of each step and channel."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    var, mean = torch.var_mean(wide, dim=(1, *range(3, x.ndim)), correction=0)
    return mean, var


def scale_and_shift(
    mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, n: float, eps: float
) -> tuple[Tensor, Tensor]:
    scale = weight * torch.rsqrt(var + eps if n == 1 else n * (var + eps))
    return scale, torch.addcmul(bias, mean, scale, value=-1)


def tables(mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, n: float, eps: float) -> Tensor:
    """`[4, T, C]`: the mean, variance, scale and shift."""
    return torch.stack([mean, var, *scale_and_shift(mean, var, weight, bias, n, eps)])
