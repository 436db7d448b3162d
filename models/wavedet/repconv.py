"""A 3x3 convolution that trains as three branches and infers as one."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from uwkernels.nn.trained_conv import convolved
from wavedet.blocks import norm


class RepConv(nn.Module):
    """SiLU of the sum of a 3x3 convolution, a 1x1 convolution and the input, each normalised."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv3 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.conv1 = nn.Conv2d(channels, channels, 1, bias=False)
        self.norm3, self.norm1, self.norm0 = norm(channels), norm(channels), norm(channels)

    def forward(self, x: Tensor) -> Tensor:
        total = self.norm3(convolved(x, self.conv3)) + self.norm1(self.conv1(x)) + self.norm0(x)
        return F.silu(total, inplace=True)

    @torch.no_grad()
    def simplified(self) -> nn.Module:
        """One convolution and SiLU, equal to this module in evaluation mode."""
        point = self.conv1.weight
        identity = torch.eye(len(point)).to(point)[..., None, None]
        weights, biases = zip(
            _fold(self.conv3.weight, self.norm3),
            _fold(F.pad(point, (1, 1, 1, 1)), self.norm1),
            _fold(F.pad(identity, (1, 1, 1, 1)), self.norm0),
            strict=True,
        )
        conv = copy.deepcopy(self.conv3)
        conv.weight = nn.Parameter(torch.stack(weights).sum(0))
        conv.bias = nn.Parameter(torch.stack(biases).sum(0))
        return nn.Sequential(conv, nn.SiLU(inplace=True))


def _fold(weight: Tensor, bn: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert bn.running_mean is not None and bn.running_var is not None
    return fuse_conv_bn_weights(
        weight, None, bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias
    )
