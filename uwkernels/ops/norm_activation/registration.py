"""The kernels of batch norm with an activation, as an op with a gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import has_wide_vectors, native, uses_reference
from uwkernels.ops.library import fake, gradient, operator

PARTS = 64  # of each sum, which threads share


def supports(x: Tensor, weight: Tensor) -> bool:
    return (
        x.is_cpu
        and x.dtype in (torch.float32, torch.bfloat16)
        and weight.dtype == torch.float32
        and x.ndim == 4
        and x.shape[1] == weight.numel()
        and x.shape[1] % 16 == 0
        and x.numel() > x.shape[1]
        and has_wide_vectors()
        and not uses_reference(x)
    )


def _rows(x: Tensor) -> Tensor:
    """`[pixels, C]`. Some channels of channels-last maps need no copy."""
    rows = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _new_maps(x: Tensor) -> Tensor:
    images, channels, height, width = x.shape
    return x.new_empty(images, height, width, channels).permute(0, 3, 1, 2)


def _new_tables(x: Tensor) -> Tensor:
    return x.new_empty(4, 1, x.shape[1], dtype=torch.float32)


@operator
def norm_activation(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, rule: Sequence[float] | None
) -> tuple[Tensor, Tensor]:
    """The channels-last result, and the batch's mean, variance, scale and shift as `[4, 1, C]`.

    Without a neuron's `rule`, the activation is SiLU.
    """
    rows, y, tables = _rows(x), _new_maps(x), _new_tables(x)
    mean, var, scale, shift = tables
    native().find_moments(rows, mean, var)
    native().norm_tables(mean, var, weight[None], bias[None], 1, eps, tables)
    native().activate(rows, scale, shift, rule, _rows(y))
    return y, tables


@operator
def norm_activation_backward(
    grad: Tensor, x: Tensor, tables: Tensor, eps: float, rule: Sequence[float] | None
) -> tuple[Tensor, Tensor]:
    """The gradient of `x`, and tables that begin with the weight's and the bias's."""
    rows, grad_x, grads = _rows(x), _new_maps(x), _new_tables(x)
    sums, out = tables.new_zeros(2, 1, PARTS, x.shape[1]), _rows(grad_x)
    native().through_activation(rows, _rows(grad), tables[2], tables[3], rule, sums, out)
    native().gradient_tables(sums, tables, 1, eps, 1 / len(rows), grads)
    native().through_norm(rows, tables[2], grads[2], grads[3], out)
    return grad_x, grads


@fake(norm_activation)
@fake(norm_activation_backward)
def _(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _new_maps(x), _new_tables(x)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, _, _, ctx.eps, ctx.rule = inputs
    ctx.save_for_backward(x, output[1])
    ctx.mark_non_differentiable(output[1])


@gradient(norm_activation, _save)
def _(ctx: Any, grad: Tensor, _: Tensor) -> Any:
    x, tables = ctx.saved_tensors
    grad_x, grads = norm_activation_backward(grad, x, tables, ctx.eps, ctx.rule)
    return grad_x, grads[0, 0], grads[1, 0], None, None
