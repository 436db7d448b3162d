"""What any norm does in evaluation: a scale and a shift for each step and channel."""

from torch import Tensor


def affine(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`x` is `[T, N, C, ...]`, and the tables are `[T, C]` or `[1, C]`."""
    shape = (scale.shape[0], 1, scale.shape[1]) + (1,) * (x.ndim - 3)
    return x * scale.reshape(shape) + shift.reshape(shape)
