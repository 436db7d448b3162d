"""`Tensor.contiguous` for maps in the other layout, which PyTorch copies slowly on a CPU."""

import math
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import native, uses_cpu_kernels
from uwkernels.ops.library import fake, gradient, operator

_FEW_ELEMENTS = 50_000  # which do not repay a call of ours


def _matrices(x: Tensor) -> Tensor | None:
    """Its memory as `[batch, rows, columns]`, if transposing each matrix makes `x` contiguous."""
    shape, strides = x.shape, x.stride()
    unit = next((dim for dim in range(x.ndim - 1) if strides[dim] == 1 and shape[dim] > 1), None)
    if unit is None:
        return None
    for first in range(unit, -1, -1):  # the columns may be several dimensions
        rows, columns = math.prod(shape[unit + 1 :]), math.prod(shape[first : unit + 1])
        order = *range(first), *range(unit + 1, x.ndim), *range(first, unit + 1)
        if (memory := x.permute(order)).is_contiguous():
            return memory.view(-1, rows, columns)
    return None


@operator
def contiguous_copy(x: Tensor) -> Tensor:
    matrices, out = _matrices(x), x.new_empty(x.shape)
    if matrices is None:
        return out.copy_(x)
    native().transpose_matrices(matrices, out)
    return out


@fake(contiguous_copy)
def _(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@gradient(contiguous_copy, lambda ctx, inputs, output: None)
def _(ctx: Any, grad: Tensor) -> Tensor:
    return grad


def made_contiguous(x: Tensor) -> Tensor:
    if torch.compiler.is_compiling() or x.is_contiguous():
        return x.contiguous()
    is_plain = type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 and uses_cpu_kernels()
    return contiguous_copy(x) if is_plain and x.numel() >= _FEW_ELEMENTS else x.contiguous()
