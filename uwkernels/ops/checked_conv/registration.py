"""`F.conv2d` on a CPU, event-driven when its input turns out to be spikes or small sums of them.

The choice is inside the ops, so that a compiled or exported graph makes it afresh for each input.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.ops.checked_conv import dense
from uwkernels.ops.checked_conv.planes import split_into_planes
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import distinct_steps, new_steps
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.packing.packed import word_count
from uwkernels.ops.spike_conv.backward import conv_input_gradient, conv_weight_gradient
from uwkernels.ops.spike_conv.registration import spike_conv

_FEWEST_ROWS = 256  # of a linear layer's input, which must repay arranging its weights


def _new_planes(x: Tensor) -> Tensor:
    return x.new_zeros(2, *x.shape[:2], *x.shape[3:], word_count(x.shape[2]), dtype=torch.int32)


def _new_output(x: Tensor, shape: Geometry) -> Tensor:
    return new_steps(x, shape.output_shape(x.movedim(2, -1)), True)


@operator
def checked_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """The currents, two planes of bits, and how many of those hold `x`."""
    shape, planes = Geometry(*geometry), _new_planes(x)
    few = dense.is_linear(x.shape, shape) and math.prod(x.shape[:2]) < _FEWEST_ROWS
    count = 0 if few else split_into_planes(x, planes)
    if count == 0:
        out = dense.convolve(distinct_steps(x), weight, bias, shape)
        if len(out) < len(x):
            out = _new_output(x, shape).copy_(out)
    else:
        shift = None if bias is None or count == 2 else bias[None]
        words = planes[:count].flatten(0, 1)
        out = spike_conv(words, None, weight[None], shift, geometry, x.dtype, True)
    if count == 2:
        out = torch.add(*out.chunk(2), alpha=2, out=_new_output(x, shape))
        if bias is not None:
            out += bias[:, None, None]
    return out, planes, torch.tensor(count)


@fake(checked_conv)
def _(x: Tensor, weight: Any, bias: Any, geometry: Sequence[int]) -> Any:
    return _new_output(x, Geometry(*geometry)), _new_planes(x), x.new_empty((), dtype=torch.int64)


@operator
def checked_weight_gradient(
    grad: Tensor,
    x: Tensor | None,
    planes: Tensor,
    count: Tensor,
    weight: Tensor,
    geometry: Sequence[int],
) -> Tensor:
    if x is not None and count == 0:
        return dense.weight_gradient(grad, x, weight, Geometry(*geometry))
    total = conv_weight_gradient(grad, planes[0], weight[None], geometry)
    if count == 2:
        total.add_(conv_weight_gradient(grad, planes[1], weight[None], geometry), alpha=2)
    return total[0]


@fake(checked_weight_gradient)
def _(grad: Any, x: Any, planes: Any, count: Any, weight: Tensor, geometry: Any) -> Tensor:
    return weight.new_empty(weight.shape)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, weight, _, ctx.geometry = inputs
    _, planes, count = output
    bits_suffice = type(count) is Tensor and count > 0  # a tracer's tensor has no value
    ctx.save_for_backward(None if bits_suffice else x, planes, count, weight)
    ctx.linear = dense.is_linear(x.shape, Geometry(*ctx.geometry))
    ctx.set_materialize_grads(False)


@gradient(checked_conv, _save)
def _(ctx: Any, grad: Tensor | None, *unused: None) -> Any:
    x, planes, count, weight = ctx.saved_tensors
    grad_x = grad_weight = grad_bias = None
    if grad is None:
        return None, None, None, None
    if ctx.needs_input_grad[1]:
        grad_weight = checked_weight_gradient(grad, x, planes, count, weight, ctx.geometry)
    if ctx.needs_input_grad[0] and ctx.linear:
        grad_x = (grad.flatten(2) @ weight.flatten(1))[..., None, None]
    elif ctx.needs_input_grad[0]:
        grad_x = conv_input_gradient(grad, planes[0], weight[None], ctx.geometry, True)
    if ctx.needs_input_grad[2]:
        grad_bias = grad.sum((0, 1, 3, 4))
    return grad_x, grad_weight, grad_bias, None


def checked_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry) -> Tensor:
    """Maps `[T, N, C, H, W]` that fit `shape` to channels-last currents. It follows autocast."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    bias = None if bias is None else bias.to(dtype)
    return checked_conv(x.to(dtype), weight.to(dtype), bias, list(shape))[0]
