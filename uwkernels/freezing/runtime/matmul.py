"""Attention's products, on heads that still lie side by side in a layer's maps."""

import itertools
from typing import Any

import torch
from torch import Tensor

from uwkernels.ops.library import needs_dispatcher

_FEW_ELEMENTS = 20_000  # in an image's heads, which are then quicker to copy than to visit


def matmul(first: Any, second: Any) -> Tensor:
    """`first @ second`. PyTorch would copy both, to make one dimension of images and heads."""
    if not _would_be_copied(first, second):
        return torch.matmul(first, second)
    out = first.new_empty(*first.shape[:-1], second.shape[-1])
    for image in itertools.product(*map(range, first.shape[:-3])):
        torch.bmm(first[image], second[image], out=out[image])
    return out


def _would_be_copied(first: Any, second: Any) -> bool:
    operands = first, second
    if needs_dispatcher(operands) or torch.is_autocast_enabled("cpu"):
        return False
    if not all(x.is_cpu and x.ndim > 3 and 1 in x.stride()[-2:] for x in operands):
        return False
    return first.shape[:-2] == second.shape[:-2] and any(
        map(_has_large_heads_side_by_side, operands)
    )


def _has_large_heads_side_by_side(x: Tensor) -> bool:
    return x.stride(-3) < max(x.stride()[-2:]) and x.shape[-3:].numel() >= _FEW_ELEMENTS
