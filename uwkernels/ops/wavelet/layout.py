"""The memory layouts that the wavelet kernels read and write."""

import torch
from torch import Tensor


def memory_format(x: Tensor) -> torch.memory_format:
    """The dense layout nearest to `x`'s, which every result takes."""
    channels_last = x.shape[1] > 1 and x.stride(1) < x.stride(3)
    return torch.channels_last if channels_last else torch.contiguous_format


def empty_like(x: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor of this `[C, H, W]` with the batch, device and layout of `x`."""
    return torch.empty(
        (x.shape[0], *shape),
        dtype=dtype or x.dtype,
        device=x.device,
        memory_format=memory_format(x),
    )
