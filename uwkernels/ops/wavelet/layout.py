"""The two dense memory layouts that the wavelet kernels read and write."""

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    """Whether `x` is nearer to channels-last than to contiguous. Its results take that layout."""
    return x.shape[1] > 1 and 0 < x.stride(1) < x.stride(3 if x.shape[3] > 1 else 2)


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def dense(x: Tensor, like: Tensor | None = None) -> Tensor:
    """`x` without gaps, in its own layout or that of `like`."""
    return x.contiguous(memory_format=memory_format(is_channels_last(x if like is None else like)))


def empty_like(x: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor of this `[C, H, W]` with the batch, device and layout of `x`."""
    return torch.empty(
        (x.shape[0], *shape),
        dtype=dtype or x.dtype,
        device=x.device,
        memory_format=memory_format(is_channels_last(x)),
    )


def halved(x: Tensor) -> tuple[int, int]:
    """The height and width of the bands of `x`."""
    return (x.shape[2] + 1) // 2, (x.shape[3] + 1) // 2
