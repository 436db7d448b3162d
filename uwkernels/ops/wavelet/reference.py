"""What the wavelet ops mean, in plain PyTorch. Half-precision inputs are summed in float32."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _butterfly(quads: Tensor) -> Tensor:
    """Turns each four channels from a 2x2 block's pixels into its bands, or back again."""
    a, b, c, d = _widened(quads).unflatten(1, (-1, 4)).unbind(2)
    bands = [a + b + c + d, a + b - c - d, a - b + c - d, a - b - c + d]
    return (torch.stack(bands, 2).flatten(1, 2) / 2).to(quads.dtype)


def haar_dwt(x: Tensor) -> Tensor:
    even = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
    blocks = even.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
    return _butterfly(blocks.permute(0, 1, 3, 5, 2, 4).flatten(1, 3))


def haar_idwt(bands: Tensor, height: int, width: int) -> Tensor:
    blocks = _butterfly(bands).unflatten(1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3)
    return blocks.flatten(4).flatten(2, 3)[:, :, :height, :width]


def _depthwise(x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    y = F.conv2d(x, weight.to(x.dtype), bias, padding=weight.shape[3] // 2, groups=x.shape[1])
    return y * scale.to(x.dtype)


def _cascade(x: Tensor, weights: Sequence[Tensor], scales: Sequence[Tensor]) -> Tensor:
    if not weights:
        return torch.zeros_like(x)
    bands = haar_dwt(x)
    filtered = _depthwise(bands, weights[0], scales[0])
    if len(weights) > 1:  # or an exported graph would scatter zeros
        filtered[:, ::4] += _cascade(bands[:, ::4], weights[1:], scales[1:])
    return haar_idwt(filtered, x.shape[2], x.shape[3])


def wavelet_conv2d(
    x: Tensor,
    weights: Sequence[Tensor],
    scales: Sequence[Tensor],
    base_weight: Tensor | None,
    base_scale: Tensor | None,
    bias: Tensor | None,
    stride: int,
) -> Tensor:
    device = x.device.type
    with nullcontext() if device == "meta" else torch.autocast(device, enabled=False):
        wide = _widened(x)
        y = _cascade(wide, weights, scales)
        if base_weight is not None and base_scale is not None:
            y = y + _depthwise(wide, base_weight, base_scale, bias)
    return y[:, :, ::stride, ::stride].to(x.dtype)
