"""All three products by Winograd's method, which oneDNN lacks. It about halves their time."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.dense_conv.registration import as_rows, dense_conv
from uwkernels.ops.dense_conv.weights import WINOGRAD_SIDE, as_points, gradient_of_taps
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.sizes import ceil_div

PIXELS_A_PART = 512  # at the least, of a weight's gradient: each part has sums of its own to add up


@operator
def trained_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """At stride 1 and padding 1, between multiples of 16 channels. The result is channels-last."""
    return dense_conv(x, as_points(weight), bias, 1, False)


@fake(trained_conv)
def _(x: Tensor, weight: Tensor, bias: Any) -> Tensor:
    return x.new_empty(x.shape[0], *x.shape[2:], weight.shape[0]).permute(0, 3, 1, 2)


@operator
def trained_weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    inputs, outputs = x.shape[1], grad.shape[1]
    parts = min(torch.get_num_threads(), ceil_div(x.numel() // inputs, PIXELS_A_PART))
    sums = x.new_zeros(parts, WINOGRAD_SIDE**2, inputs, outputs)
    native().winograd_weight_gradient(as_rows(x), as_rows(grad), sums)
    taps = gradient_of_taps(sums.sum(0) if parts > 1 else sums[0])
    return taps.permute(2, 1, 0).contiguous().view(outputs, inputs, 3, 3)


@fake(trained_weight_gradient)
def _(grad: Tensor, x: Tensor) -> Tensor:
    return x.new_empty(grad.shape[1], x.shape[1], 3, 3)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, weight, bias = inputs
    ctx.save_for_backward(x, weight)
    ctx.learns_bias = bias is not None and bias.requires_grad


@gradient(trained_conv, _save)
def _(ctx: Any, grad: Tensor) -> Any:
    x, weight = ctx.saved_tensors
    for_x, for_weight = ctx.needs_input_grad[:2]
    return (
        trained_conv(grad, weight.transpose(0, 1).flip(2, 3), None) if for_x else None,
        trained_weight_gradient(grad, x) if for_weight else None,
        grad.sum((0, 2, 3)) if ctx.learns_bias else None,
    )
