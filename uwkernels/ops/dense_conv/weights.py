"""Weights in the order that the dense kernels read."""

import functools
import math

import torch
from torch import Tensor

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # and infinity, as in csrc/cpu/winograd.cpp
WINOGRAD_SIDE = len(_POINTS) + 1


def repays_winograd(weight: Tensor, stride: int, pixels: int) -> bool:
    return weight.shape[-1] == 3 and stride == 1 and weight.shape[1] % 16 == 0 and pixels >= 256


def arrange(weight: Tensor, stride: int, pixels: int) -> Tensor:
    """`[taps, out / 16, in, 16]`; or Winograd's 36 points, if so many output pixels repay them."""
    if repays_winograd(weight, stride, pixels):
        return as_points(weight.double()).to(weight.dtype)
    return _in_bands(weight)


def as_points(weight: Tensor) -> Tensor:
    """From `[out, in, 3, 3]` to `[36, out / 16, in, 16]`."""
    return to_winograd_points(_in_bands(weight))


def to_winograd_points(taps: Tensor, flipped: bool = False) -> Tensor:
    """From `[9, ...]` to `[36, ...]`."""
    return (_point_matrix(taps.dtype, flipped) @ taps.flatten(1)).unflatten(1, taps.shape[1:])


def gradient_of_taps(of_points: Tensor) -> Tensor:
    """The transpose of `to_winograd_points`: from `[36, ...]` to `[9, ...]`."""
    matrix = _point_matrix(of_points.dtype, False)
    return (matrix.T @ of_points.flatten(1)).unflatten(1, of_points.shape[1:])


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
