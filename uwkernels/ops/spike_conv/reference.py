"""The definition of the spike convolution. It is also the dense path."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.ops.geometry import Geometry


def spike_conv2d(spikes: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry) -> Tensor:
    """`weight` and `bias` have a leading dimension of 1 or T."""
    # PyTorch misreads some strided weights that have a size of 1, if there are groups.
    spikes, weight = spikes.to(weight.dtype), weight.contiguous()
    if weight.shape[0] == 1:
        out = F.conv2d(spikes.flatten(0, 1), weight[0], None, *shape.options)
        out = out.unflatten(0, spikes.shape[:2])
    else:
        steps = zip(spikes, weight, strict=True)
        out = torch.stack([F.conv2d(x, w, None, *shape.options) for x, w in steps])
    return out if bias is None else (out + bias[:, None, :, None, None]).to(weight.dtype)
