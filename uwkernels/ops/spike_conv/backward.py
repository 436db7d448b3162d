"""The backward pass, from inputs that were kept as bits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels, native
from uwkernels.ops.dense_conv import depthwise
from uwkernels.ops.geometry import Geometry, own_blocks
from uwkernels.ops.layout import as_images, in_layout, is_channels_last, new_steps
from uwkernels.ops.library import fake, operator
from uwkernels.ops.packing.packed import logical_shape
from uwkernels.ops.packing.registration import unpack
from uwkernels.ops.spike_conv import cpu_transposed


def dense_gradient(grad: Tensor, x: Tensor, weight: Tensor, shape: Geometry, wanted: int) -> Tensor:
    """PyTorch's gradient of the images (0) or the weight (1)."""
    if grad.is_cpu and grad.dtype == torch.float16:  # which PyTorch would round at every tap
        return dense_gradient(grad.float(), x.float(), weight.float(), shape, wanted).half()
    stride, padding, dilation, groups = shape.options
    mask = wanted == 0, wanted == 1, False
    return torch.ops.aten.convolution_backward.default(
        grad, x, weight, None, stride, padding, dilation, False, (0, 0), groups, mask
    )[wanted]


def _dense(grad: Tensor, x: Tensor, weight: Tensor, shape: Geometry, wanted: int) -> Tensor:
    """`dense_gradient` of each set of weights, stacked."""
    sets = weight.shape[0]
    if sets == 1:
        return dense_gradient(grad.flatten(0, 1), x.flatten(0, 1), weight[0], shape, wanted)[None]
    grads = [
        dense_gradient(g.flatten(0, 1), s.flatten(0, 1), w, shape, wanted)
        for g, s, w in zip(grad.chunk(sets), x.chunk(sets), weight, strict=True)
    ]
    return torch.stack(grads)


def _new_input(words: Tensor, grad: Tensor, geometry: Sequence[int], channels_last: bool) -> Tensor:
    return new_steps(grad, logical_shape(words, geometry[0]), channels_last)


@operator
def conv_input_gradient(
    grad: Tensor, words: Tensor, weight: Tensor, geometry: Sequence[int], channels_last: bool
) -> Tensor:
    """It is dense."""
    template = _new_input(words, grad, geometry, channels_last)
    if grad.numel() == 0:
        return template
    if channels_last and cpu_transposed.suits(grad, Geometry(*geometry)):
        cpu_transposed.input_gradient(grad, weight, Geometry(*geometry), template)
        return template
    if channels_last and len(weight) == 1 and depthwise.serves(grad, Geometry(*geometry)):
        depthwise.input_gradient(
            as_images(grad), weight[0], Geometry(*geometry), as_images(template)
        )
        return template
    size = template.shape
    weight = new_steps(grad, weight.shape, channels_last).copy_(weight)  # cast and laid out at once
    return in_layout(
        _dense(grad, template, weight, Geometry(*geometry), 0).reshape(size), channels_last
    )


@fake(conv_input_gradient)
def _(grad: Tensor, words: Tensor, weight: Any, geometry: Any, channels_last: bool) -> Tensor:
    return _new_input(words, grad, geometry, channels_last)


@operator
def conv_weight_gradient(
    grad: Tensor, words: Tensor, weight: Tensor, geometry: Sequence[int]
) -> Tensor:
    shape, backend = Geometry(*geometry), kernels("spike_conv", words)
    if grad.numel() == 0:
        return weight.new_zeros(weight.shape)
    if backend.prefers_dense_unfused(words, shape, grad.dtype):
        spikes = unpack(words, shape.in_channels, grad.dtype, True)
        if len(weight) == 1 and depthwise.suits(grad, shape):
            total = depthwise.weight_gradient(as_images(grad), as_images(spikes), shape)
            return total[None].to(weight.dtype)
        template = new_steps(grad, weight.shape, True)
        return weight.new_empty(weight.shape).copy_(_dense(grad, spikes, template, shape, 1))
    merged = backend.kernel_shape(shape)
    rows = in_layout(grad, True).movedim(2, -1)
    total = backend.weight_gradient(rows, words.contiguous(), merged, weight.shape[0])
    blocks = total if merged == shape else own_blocks(total, shape, merged)
    return blocks.contiguous().to(weight.dtype).view(weight.shape)


@fake(conv_weight_gradient)
def _(grad: Any, words: Any, weight: Tensor, geometry: Any) -> Tensor:
    return weight.new_empty(weight.shape)


@operator
def conv_bias_gradient(grad: Tensor) -> Tensor:
    """Float32 `[T, C]`."""
    if not (
        grad.is_cpu and grad.dtype == torch.float32 and grad.numel() and is_channels_last(grad)
    ):
        return grad.sum((1, 3, 4), dtype=torch.float32).contiguous()
    sums = grad.new_empty(grad.shape[0], grad.shape[2])
    native().channel_sums(grad.movedim(2, -1).contiguous(), sums)
    return sums


@fake(conv_bias_gradient)
def _(grad: Tensor) -> Tensor:
    return grad.new_empty(grad.shape[0], grad.shape[2], dtype=torch.float32)
