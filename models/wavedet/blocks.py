"""The convolutional blocks that the backbone, the necks and the head are made of."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels.nn.norm_silu import norm_silu
from uwkernels.nn.trained_conv import convolved


def norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class Conv(nn.Module):
    """Bias-free convolution, batch norm and SiLU."""

    def __init__(self, cin: int, cout: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(cin, cout, kernel, stride, kernel // 2, bias=False)
        self.norm = norm(cout)

    def forward(self, x: Tensor) -> Tensor:
        return norm_silu(convolved(x, self.conv), self.norm)


class CSP(nn.Module):
    """Half of the channels pass through `depth` pairs of 3x3 convolutions; every stage is kept."""

    def __init__(self, cin: int, cout: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = cout // 2
        # Two convolutions, not one and a split: half of a channels-last tensor is not dense,
        # so each of its readers would copy it.
        self.bypass = Conv(cin, half)
        self.enter = Conv(cin, half)
        self.pairs = nn.ModuleList(
            nn.Sequential(Conv(half, half, 3), Conv(half, half, 3)) for _ in range(depth)
        )
        self.merge = Conv((2 + depth) * half, cout)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        stages = [self.bypass(x), self.enter(x)]
        for pair in self.pairs:
            y = pair(stages[-1])
            stages.append(y + stages[-1] if self.residual else y)
        return self.merge(torch.cat(stages, 1))


class SPPF(nn.Module):
    """Three chained 5x5 max-pools, concatenated with their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = Conv(channels, channels // 2)
        self.merge = Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        stages = [self.enter(x)]
        for _ in range(3):
            stages.append(F.max_pool2d(stages[-1], 5, 1, 2))
        return self.merge(torch.cat(stages, 1))


def upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="nearest")
