"""The definition of the dense convolution."""

import torch.nn.functional as F
from torch import Tensor


def dense_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, silu: bool) -> Tensor:
    y = F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)
    return F.silu(y) if silu else y
