"""The wavelet kernels as `torch.library` operators.

The kernels get dense tensors and write into outputs allocated here. `Filters` describes a
convolution's parameters.
"""

from typing import Any

from torch import Tensor

from uwkernels.backends import kernels
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.sizes import ceil_div
from uwkernels.ops.wavelet.filters import Filters
from uwkernels.ops.wavelet.layout import dense, empty_like, halved, is_channels_last


@operator
def haar_dwt(x: Tensor) -> Tensor:
    bands = _empty_bands(x)
    if x.numel():
        kernels("wavelet", x).haar(dense(x), bands, "forward", is_channels_last(x))
    return bands


@operator
def haar_idwt(bands: Tensor, height: int, width: int) -> Tensor:
    x = _empty_image(bands, height, width)
    if x.numel():
        kernels("wavelet", x).haar(x, dense(bands), "inverse", is_channels_last(bands))
    return x


@fake(haar_dwt)
def _empty_bands(x: Tensor) -> Tensor:
    return empty_like(x, 4 * x.shape[1], *halved(x))


@fake(haar_idwt)
def _empty_image(bands: Tensor, height: int, width: int) -> Tensor:
    return empty_like(bands, bands.shape[1] // 4, height, width)


def _save_size(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.size = inputs[0].shape[2:]


# The transform is orthonormal, so each direction is the other's gradient.
@gradient(haar_dwt, _save_size)
def _dwt_gradient(ctx: Any, grad: Tensor) -> Tensor:
    return haar_idwt(grad, *ctx.size)


@gradient(haar_idwt, _save_size)
def _idwt_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return haar_dwt(grad), None, None


@operator
def wavelet_conv2d(
    x: Tensor,
    weights: list[Tensor],
    scales: list[Tensor],
    bias: Tensor | None,
    levels: int,
    stride: int,
) -> Tensor:
    y = empty_like(x, *x.shape[1:])
    if x.numel():
        filters = Filters(weights, scales, bias, levels).map(Tensor.contiguous)
        kernels("wavelet", x).convolve(dense(x), filters, y)
    if stride == 1:
        return y
    return _empty_result(x, weights, scales, bias, levels, stride).copy_(y[..., ::stride, ::stride])


@fake(wavelet_conv2d)
def _empty_result(x: Tensor, weights: Any, scales: Any, bias: Any, _: int, stride: int) -> Tensor:
    return empty_like(x, x.shape[1], *(ceil_div(size, stride) for size in x.shape[2:]))


@operator
def wavelet_conv2d_backward(
    grad: Tensor,
    x: Tensor,
    weights: list[Tensor],
    scales: list[Tensor],
    bias: Tensor | None,
    levels: int,
    stride: int,
    for_input: bool,
    for_filters: bool,
) -> list[Tensor]:
    """The gradient of `x` if `for_input`, then those of weights, scales, bias if `for_filters`."""
    grads = _empty_gradients(grad, x, weights, scales, bias, levels, stride, for_input, for_filters)
    if not x.numel():
        return [each.zero_() for each in grads]
    if stride > 1:
        grad, strided = empty_like(x, *x.shape[1:]).zero_(), grad
        grad[..., ::stride, ::stride] = strided
    kernels("wavelet", x).convolve_backward(
        dense(grad, like=x),
        dense(x),
        Filters(weights, scales, bias, levels).map(Tensor.contiguous),
        grads[0] if for_input else None,
        Filters.from_list(grads[for_input:], levels) if for_filters else None,
    )
    return grads


@fake(wavelet_conv2d_backward)
def _empty_gradients(
    grad: Tensor,
    x: Tensor,
    weights: list[Tensor],
    scales: list[Tensor],
    bias: Tensor | None,
    levels: int,
    stride: int,
    for_input: bool,
    for_filters: bool,
) -> list[Tensor]:
    grads = [empty_like(x, *x.shape[1:])] if for_input else []
    if for_filters:
        grads += [p.new_empty(p.shape) for p in Filters(weights, scales, bias, levels).tensors()]
    return grads


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, scales, bias, ctx.levels, ctx.stride = inputs
    ctx.save_for_backward(x, *Filters(weights, scales, bias, ctx.levels).tensors())


@gradient(wavelet_conv2d, _save_operands)
def _conv_gradient(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    x, *parameters = ctx.saved_tensors
    for_input, for_weights, for_scales, for_bias = ctx.needs_input_grad[:4]
    for_filters = any([*for_weights, *for_scales, for_bias])
    filters = Filters.from_list(parameters, ctx.levels)
    grads: list[Any] = wavelet_conv2d_backward(
        grad, x, *filters, ctx.stride, for_input, for_filters
    )
    grad_x = grads.pop(0) if for_input else None
    weights, scales, bias, _ = Filters.from_list(grads or [None] * len(parameters), ctx.levels)
    return grad_x, weights, scales, bias, None, None
