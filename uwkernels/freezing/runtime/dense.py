"""A convolution of floats, by our CPU kernels where they are the faster."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.ops.dense_conv.registration import accepts, dense_conv, suits
from uwkernels.ops.dense_conv.weights import arrange, repays_winograd
from uwkernels.ops.geometry import Geometry


class DenseConv:
    """On `[N, C, H, W]`, with a bias and perhaps SiLU."""

    def __init__(self, weight: Tensor, bias: Tensor | None, shape: Geometry, silu: bool) -> None:
        self.weight = weight.contiguous(memory_format=torch.channels_last)
        self.bias = None if bias is None else bias.to(weight.dtype).contiguous()
        self.shape, self.silu = shape, silu
        self._is_ours = weight.is_cpu and weight.dtype == torch.float32 and suits(shape)
        self._arranged: dict[bool, Tensor] = {}  # for each algorithm that a size has called for

    def __call__(self, x: Tensor) -> Tensor:
        shape = self.shape
        if self._is_ours and accepts(x, shape) and not torch.compiler.is_compiling():
            pixels = x.numel() // shape.in_channels
            winograd = repays_winograd(self.weight, shape.stride_h, pixels)
            arranged = self._arranged.get(winograd)
            if arranged is None:
                arranged = self._arranged[winograd] = arrange(self.weight, shape.stride_h, pixels)
            return dense_conv(x, arranged, self.bias, shape.stride_h, self.silu)
        y = F.conv2d(x, self.weight, self.bias, *shape.options)
        return F.silu(y, inplace=True) if self.silu else y
