"""The one place where Triton kernels are launched."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], first: Any, /, *args: Any, **options: Any) -> None:
    """Run `kernel(first, *args)` on the current stream of `first`'s device, unless it has no work.

    `first` is a tensor, or a tuple that starts with one.
    Only a grid's first dimension may exceed 65535.
    """
    if all(grid):
        tensor = first[0] if isinstance(first, tuple) else first
        with torch.cuda.device(tensor.get_device()):
            kernel[grid](first, *args, **options)


def processors(x: torch.Tensor) -> int:
    """The multiprocessors of `x`'s GPU. The interpreter is given two."""
    return torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 2
