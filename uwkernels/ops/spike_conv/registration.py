"""The spike convolution op."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels, uses_reference
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.library import capturable, fake, gradient, operator
from uwkernels.ops.packing import PackedSpikes, unpack_spikes
from uwkernels.ops.packing.registration import as_packed, check_binary
from uwkernels.ops.spike_conv import cpu, forward, reference
from uwkernels.ops.spike_conv.backward import (
    conv_bias_gradient,
    conv_input_gradient,
    conv_weight_gradient,
)
from uwkernels.ops.spike_conv.checks import Size, checked_geometry


@operator
def spike_conv(
    words: Tensor,
    edge: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Sequence[int],
    dtype: torch.dtype,
    channels_last: bool,
) -> Tensor:
    """`edge` receives the spikes' gradient. It is never read, and only the bits are kept."""
    shape, backend = Geometry(*geometry), kernels("spike_conv", words)
    if backend.prefers_dense_unfused(words, shape, dtype):
        return forward.dense(words, weight.to(dtype), bias, shape, channels_last)
    out = forward.new_output(words, dtype, shape, False, channels_last)
    is_float32 = dtype == weight.dtype == (dtype if bias is None else bias.dtype) == torch.float32
    if backend is cpu and is_float32 and cpu.kernel_shape(shape) == shape and out.numel():
        cpu.arrange_and_convolve(words, weight, bias, shape, out)
        return out
    arranged = forward.arrange(weight, shape, dtype)
    return forward.sparse(words, arranged, shape, None, bias, None, None, out)


@fake(spike_conv)
def _(words: Tensor, *others: Any) -> Tensor:
    geometry, dtype, channels_last = others[-3:]
    return forward.new_output(words, dtype, Geometry(*geometry), False, channels_last)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    words, edge, weight, bias, ctx.geometry, _, ctx.channels_last = inputs
    ctx.save_for_backward(words, weight)
    ctx.needed = [x is not None and x.requires_grad for x in (edge, weight, bias)]
    ctx.shared_bias = bias is not None and bias.shape[0] == 1


@gradient(spike_conv, _save)
def _(ctx: Any, grad: Tensor) -> Any:
    words, weight = ctx.saved_tensors
    grad_spikes = grad_weight = grad_bias = None
    # The weight's first, so that its scratch memory is free again for the input's.
    if ctx.needed[1]:
        grad_weight = conv_weight_gradient(grad, words, weight, ctx.geometry)
    if ctx.needed[0]:
        grad_spikes = conv_input_gradient(grad, words, weight, ctx.geometry, ctx.channels_last)
    if ctx.needed[2]:
        grad_bias = conv_bias_gradient(grad)
        grad_bias = grad_bias.sum(0, keepdim=True) if ctx.shared_bias else grad_bias
    return None, grad_spikes, grad_weight, grad_bias, None, None, None


@capturable
def spike_conv2d(
    spikes: Tensor | PackedSpikes,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve float, bool or packed spikes of shape `[T, N, C, H, W]` into currents.

    `weight` and `bias` are as for `F.conv2d`, or have a leading T. The currents have the weight's
    dtype, or autocast's, and the spikes' layout; that of packed spikes is channels-last.
    """
    return convolve_spikes("spike_conv2d", spikes, weight, bias, stride, padding, dilation, groups)


def convolve_spikes(
    op: str,
    spikes: Tensor | PackedSpikes,
    weight: Tensor,
    bias: Tensor | None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """`op` names the caller in errors."""
    shape = checked_geometry(op, spikes, weight, bias, (stride, padding, dilation, groups))
    bias = bias if bias is None or bias.ndim == 2 else bias.unsqueeze(0)
    weight = weight if weight.ndim == 5 else weight.unsqueeze(0)

    if uses_reference(weight):
        if isinstance(spikes, PackedSpikes):
            spikes = unpack_spikes(spikes, weight.dtype)
        check_binary(op, spikes)
        return reference.spike_conv2d(spikes, weight, bias, shape)
    device = "cpu" if weight.is_cpu else weight.device.type  # the first is quicker to ask
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    if isinstance(spikes, PackedSpikes):
        return spike_conv(spikes.words, spikes.edge, weight, bias, list(shape), dtype, True)
    words = as_packed(op, spikes).words
    return spike_conv(words, spikes, weight, bias, list(shape), dtype, is_channels_last(spikes))
