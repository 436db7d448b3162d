"""The depthwise convolution of floats on a CPU, for other ops. Images are `[N, H, W, C]`."""

import torch
from torch import Tensor

from uwkernels.backends import has_wide_vectors, native
from uwkernels.ops.geometry import Geometry


def has_kernel(shape: Geometry) -> bool:
    size, padding = shape.kernel_h, shape.pad_h
    is_square = shape.kernel_w == size in (3, 5, 7, 9) and padding < size
    is_plain = shape.options[:3] == ((1, 1), (padding, padding), (1, 1))
    return shape.is_depthwise and is_square and is_plain


def beats_pytorch(shape: Geometry) -> bool:
    """With nothing fused into it, 3x3 is only as fast."""
    return has_kernel(shape) and shape.taps > 9


def serves(x: Tensor, shape: Geometry) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and has_kernel(shape) and has_wide_vectors()


def suits(x: Tensor, shape: Geometry) -> bool:
    return beats_pytorch(shape) and serves(x, shape)


def arrange(weight: Tensor) -> Tensor:
    """From `[C, 1, K, K]` to `[K, K, C]`."""
    return weight[:, 0].permute(1, 2, 0).float().contiguous()


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry, out: Tensor) -> None:
    shift = None if bias is None else bias.contiguous()[None]
    native().depthwise_conv(x, arrange(weight), shift, shape.pad_h, out)


def input_gradient(grad: Tensor, weight: Tensor, shape: Geometry, out: Tensor) -> None:
    padding = shape.kernel_h - 1 - shape.pad_h
    native().depthwise_conv(grad, arrange(weight.flip(2, 3)), None, padding, out)


def weight_gradient(grad: Tensor, x: Tensor, shape: Geometry) -> Tensor:
    partial = x.new_zeros(torch.get_num_threads(), shape.kernel_h, shape.kernel_w, shape.groups)
    native().depthwise_conv_gradient(x, grad, shape.pad_h, partial)
    return partial.sum(0).permute(2, 0, 1).unsqueeze(1).contiguous()
