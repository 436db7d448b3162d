"""A small call that `python -m uwkernels` checks. It finds the `CASES` of every `cases.py`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Case(NamedTuple):
    run: Callable[[Tensor], Any]  # on currents [4, 2, 128, 9, 10]
    on_bits: bool = False  # and so in CUDA C++ on a GPU


def eighths(like: Tensor, *shape: int) -> Tensor:
    """Seeded values whose sums are exact, so that no spike flips by rounding."""
    values = torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(0)) / 8
    return values.to(like).requires_grad_()


def with_gradients(y: Tensor, *weights: Tensor) -> list[Tensor]:
    return [y, *torch.autograd.grad(y, weights, y.detach(), retain_graph=True)]
