"""The one place where Triton kernels are launched."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *args: Any, **options: Any) -> None:
    """Run `kernel(first, *args)` on the current stream of `first`'s device, unless it has no work.

    Only a grid's first dimension may exceed 65535.
    """
    if all(grid):
        with torch.cuda.device(first.get_device()):
            kernel[grid](first, *args, **options)
