"""An ordinary convolution, on our kernels while it trains on a CPU."""

import torch
from torch import Tensor, nn

from uwkernels.nn.hooks import runs_as
from uwkernels.ops.dense_conv.registration import accepts, suits
from uwkernels.ops.dense_conv.weights import repays_winograd
from uwkernels.ops.geometry import layer_geometry
from uwkernels.ops.trained_conv.registration import trained_conv


def convolved(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """`conv(x)`."""
    if runs_as(conv, nn.Conv2d) and gains_from_trained_conv(x, conv):
        return trained_conv(x, conv.weight, conv.bias)
    return conv(x)


def gains_from_trained_conv(x: Tensor, conv: nn.Conv2d) -> bool:
    """Evaluation is left to PyTorch, whose calls `freeze` and exporters know."""
    is_real = isinstance(x, Tensor)  # and not torch.fx's stand-in
    if not (is_real and conv.training):
        return False
    shape = layer_geometry(conv)
    is_float32 = conv.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if shape is None or not (is_float32 and suits(shape) and accepts(x, shape)):
        return False
    return repays_winograd(conv.weight, shape.stride_h, x.numel() // shape.in_channels)
