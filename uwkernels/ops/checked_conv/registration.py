"""`F.conv2d` on a CPU, event-driven when its input turns out to be spikes or small multiples.

The choice is inside the ops, so that a compiled or exported graph makes it afresh for each input.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.ops.checked_conv import dense
from uwkernels.ops.checked_conv.planes import MOST_PLANES, Multiples, split_into_planes
from uwkernels.ops.dense_conv import depthwise
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import as_images, distinct_steps, in_layout, is_channels_last, new_steps
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.packing.packed import word_count
from uwkernels.ops.spike_conv import cpu
from uwkernels.ops.spike_conv.backward import (
    conv_bias_gradient,
    conv_input_gradient,
    conv_weight_gradient,
)
from uwkernels.ops.spike_conv.registration import spike_conv


def _new_planes(x: Tensor) -> Tensor:
    size = MOST_PLANES, *x.shape[:2], *x.shape[3:], word_count(x.shape[2])
    return x.new_zeros(size, dtype=torch.int32)


def _new_output(x: Tensor, shape: Geometry, channels_last: bool) -> Tensor:
    return new_steps(x, shape.output_shape(x.movedim(2, -1)), channels_last)


def _dense(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry, last: bool) -> Tensor:
    if depthwise.suits(x, shape):
        out = _new_output(x, shape, True)
        depthwise.convolve(as_images(x), weight, bias, shape, as_images(out))
        return in_layout(out, last)
    out = dense.convolve(distinct_steps(x), weight, bias, shape)
    return _new_output(x, shape, last).copy_(out) if len(out) < len(x) else in_layout(out, last)


@operator
def checked_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Sequence[int], channels_last: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The currents, planes of bits, and the `Multiples` that say what those hold."""
    shape, planes = Geometry(*geometry), _new_planes(x)
    stays_dense = dense.is_small_product(x.shape, shape) or depthwise.suits(x, shape)
    count, unit = found = Multiples(0) if stays_dense else split_into_planes(x, planes, shape)
    shift, scaled = None if bias is None else bias[None], weight if unit == 1 else weight * unit
    if count == 0:
        out = _dense(x, weight, bias, shape, channels_last)
    elif count == 1:
        out = spike_conv(planes[0], None, scaled[None], shift, geometry, x.dtype, channels_last)
    else:
        out = _new_output(x, shape, channels_last)
        cpu.arrange_and_convolve(planes[:count], scaled[None], shift, shape, out)
    return out, planes, torch.tensor(found, dtype=torch.float32, device="cpu")


@fake(checked_conv)
def _(x: Tensor, weight: Any, bias: Any, geometry: Sequence[int], channels_last: bool) -> Any:
    out = _new_output(x, Geometry(*geometry), channels_last)
    return out, _new_planes(x), x.new_empty(2, dtype=torch.float32)


@operator
def checked_weight_gradient(
    grad: Tensor,
    x: Tensor | None,
    planes: Tensor,
    multiples: Tensor,
    weight: Tensor,
    geometry: Sequence[int],
) -> Tensor:
    count, unit = multiples.tolist()
    if x is not None and count == 0:
        return dense.weight_gradient(grad, x, weight, Geometry(*geometry))
    if count == 1:
        total = conv_weight_gradient(grad, planes[0], weight[None], geometry)
    else:
        rows = grad.movedim(2, -1).contiguous()
        total = cpu.weight_gradient(rows, planes[: int(count)], Geometry(*geometry), 1)
    return total[0] if unit == 1 else total[0].mul_(unit)


@fake(checked_weight_gradient)
def _(grad: Any, x: Any, planes: Any, multiples: Any, weight: Tensor, geometry: Any) -> Tensor:
    return weight.new_empty(weight.shape)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, weight, _, ctx.geometry, channels_last = inputs
    ctx.stays_contiguous = not channels_last and not is_channels_last(x)
    _, planes, multiples = output
    bits_suffice = type(multiples) is Tensor and multiples[0] > 0  # a tracer's has no value
    ctx.mark_non_differentiable(multiples)
    ctx.save_for_backward(None if bits_suffice else x, planes, multiples, weight)
    ctx.is_small_product = dense.is_small_product(x.shape, Geometry(*ctx.geometry))
    ctx.set_materialize_grads(False)


@gradient(checked_conv, _save)
def _(ctx: Any, grad: Tensor | None, *unused: None) -> Any:
    x, planes, multiples, weight = ctx.saved_tensors
    grad_x = grad_weight = grad_bias = None
    if grad is None:
        return None, None, None, None, None
    grad = in_layout(grad, True)  # once, for all three
    if ctx.needs_input_grad[1]:
        grad_weight = checked_weight_gradient(grad, x, planes, multiples, weight, ctx.geometry)
    if ctx.needs_input_grad[0] and ctx.is_small_product:
        grad_x = (grad.flatten(2) @ weight.flatten(1))[..., None, None]
    elif ctx.needs_input_grad[0]:
        grad_x = conv_input_gradient(grad, planes[0], weight[None], ctx.geometry, True)
    if grad_x is not None and ctx.stays_contiguous:
        grad_x = in_layout(grad_x, False)
    if ctx.needs_input_grad[2]:
        grad_bias = conv_bias_gradient(grad).sum(0)
    return grad_x, grad_weight, grad_bias, None, None


def checked_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry, channels_last: bool = True
) -> Tensor:
    """Maps `[T, N, C, H, W]` that fit `shape` to currents. It follows autocast."""
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        x, weight, bias = x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    return checked_conv(x, weight, bias, list(shape), channels_last)[0]
