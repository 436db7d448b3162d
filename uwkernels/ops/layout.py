"""The two memory layouts of `[T, N, C, ...]` tensors, and the view of them that kernels take."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from uwkernels.ops.transposing import made_contiguous


def is_channels_last(x: Tensor) -> bool:
    return x.ndim >= 3 and x.shape[2] > 1 and x.stride(2) == 1


def new_steps(
    like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """An uninitialised dense tensor, with time outermost."""
    order = (0, 1, *range(3, len(shape)), 2) if channels_last else range(len(shape))
    return torch.empty_permuted(shape, tuple(order), dtype=dtype or like.dtype, device=like.device)


def as_grid(x: Tensor, channels_last: bool) -> Tensor:
    """`x` as `[T, images, positions, C]`: a view where that is possible, so always for an output.

    Channels-last images join into one, and C has stride 1. Otherwise positions have stride 1.
    """
    steps, images, channels, *sides = x.shape
    positions = math.prod(sides)
    if channels_last != is_channels_last(x) and positions > 1 and channels > 1 and x.stride(0):
        x = in_layout(x, channels_last)
    if channels_last:
        return _unit_stride(x.movedim(2, -1).reshape(steps, 1, images * positions, channels))
    return _unit_stride(x.reshape(steps, images, channels, positions)).transpose(2, 3)


def as_line(x: Tensor, channels_last: bool) -> Tensor:
    """`x` of shape `[T, ...]` as a grid of one channel, for work that treats all elements alike."""
    ordered = x.movedim(2, -1) if channels_last else x
    ordered = (
        ordered if ordered.stride(-1) == 1 or not ordered.stride(0) else made_contiguous(ordered)
    )
    line = ordered.reshape(x.shape[0], 1, math.prod(x.shape[1:]), 1)
    return line if line.stride(2) == 1 else line.contiguous()


def as_images(x: Tensor) -> Tensor:
    """Maps `[T, N, C, H, W]` as contiguous `[T * N, H, W, C]`: a view of channels-last ones."""
    return made_contiguous(x.movedim(2, -1)).flatten(0, 1)


def as_table(x: Tensor | None, steps: int) -> Tensor | None:
    """`[1 or T, C]` as float32 `[T, C]`, with contiguous rows."""
    if x is None:
        return None
    x = x.float().contiguous()
    return x if x.shape[0] == steps else x.expand(steps, -1)


def _unit_stride(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def in_layout(x: Tensor, channels_last: bool) -> Tensor:
    """`x` with the strides of `new_steps`, copied only if it must be."""
    return made_contiguous(x.movedim(2, -1)).movedim(-1, 2) if channels_last else made_contiguous(x)


def reshaped(result: Tensor, shape: Sequence[int]) -> Tensor:
    """An op's own result in another shape, which autograd does not take for a view.

    On a view, `detach_` fails, and `+=` costs copies and the layout in the backward pass.
    """
    return torch.ops.aten._unsafe_view.default(result, shape)


def distinct_steps(x: Tensor) -> Tensor:
    """The first step if all are that, as when an image is shown at each; or else `x`."""
    same = x.stride(0) == 0 or (x.is_cpu and all(torch.equal(x[0], step) for step in x[1:]))
    return x[:1] if same else x
