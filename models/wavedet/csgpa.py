"""Cross Spatial Global Perceptual Attention (eq. 1-13)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels.nn.trained_conv import convolved


class CrossSpatialGate(nn.Module):
    """Weights each position by a channel branch and a spatial branch that read each other."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The paper's 1x1 convolution; on row and column means it is a linear map.
        self.directions = nn.Linear(channels, channels)
        self.norm = nn.GroupNorm(channels, channels)
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        """`x` and the result are `[N, H, W, C]`."""
        rows = self.directions(x.mean(2, keepdim=True)).sigmoid()
        columns = self.directions(x.mean(1, keepdim=True)).sigmoid()
        gated = (x * rows * columns).permute(0, 3, 1, 2)
        # A CPU is many times faster at this norm and its gradient with the channels first.
        channel = self.norm(gated.contiguous() if self.training else gated).permute(0, 2, 3, 1)
        spatial = convolved(x.permute(0, 3, 1, 2), self.spatial).permute(0, 2, 3, 1)
        return x * (_read(channel, spatial) + _read(spatial, channel)).sigmoid()


def _read(reader: Tensor, source: Tensor) -> Tensor:
    """Sums the channels of `source`, weighted by the softmax of the spatial mean of `reader`."""
    weights = reader.mean((1, 2), keepdim=True).softmax(-1)
    return (source * weights).sum(-1, keepdim=True)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if not (isinstance(q, Tensor) and q.is_cpu and q.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(q, k, v)
    with torch.autocast("cpu", enabled=False):  # its gradient is several times faster in float32
        return F.scaled_dot_product_attention(q.float(), k.float(), v.float()).to(q.dtype)


class CSGPA(nn.Module):
    """Global self-attention beside a gated convolutional path, both fed by one Q, K and V."""

    def __init__(self, channels: int, heads: int = 4, mixes: int = 9, groups: int = 4) -> None:
        super().__init__()
        self.heads, self.groups = heads, groups
        mixed = channels // heads * mixes
        self.qkv = nn.Conv2d(channels, 3 * channels, 1)
        self.mix = nn.Linear(3 * heads, mixes, bias=False)
        self.gate = CrossSpatialGate(mixed // groups)
        self.project = nn.Conv2d(mixed, channels, 1)
        self.gamma = nn.Parameter(torch.tensor(0.5))
        self.eta = nn.Parameter(torch.tensor(0.5))

    def forward(self, x: Tensor) -> Tensor:
        # Channels stay last throughout, so the permutations are views.
        maps = self.qkv(x).permute(0, 2, 3, 1).unflatten(-1, (3 * self.heads, -1))

        q, k, v = maps.flatten(1, 2).transpose(1, 2).chunk(3, 1)
        attended = _attend(q, k, v).transpose(2, 3).reshape_as(x)

        mixed = self.mix(maps.transpose(-1, -2)).flatten(-2)
        grouped = mixed.unflatten(-1, (self.groups, -1)).movedim(3, 1).flatten(0, 1)
        gated = self.gate(grouped).unflatten(0, (-1, self.groups)).movedim(1, 3).flatten(-2)

        return self.eta * self.project(gated.permute(0, 3, 1, 2)) + self.gamma * attended
