"""The detection head of one pyramid level."""

import math

import torch
from torch import Tensor, nn

from wavedet.blocks import Conv
from wavedet.orwnet import ORWNet

BINS = 16  # of each box side's distribution
WIDTH = 64


class Head(nn.Module):
    """A feature map to `[N, 4 * BINS + classes, h, w]`: box distributions, then class logits."""

    def __init__(self, channels: int, num_classes: int, stride: int, orwnet: bool) -> None:
        super().__init__()

        def branch(bias: Tensor) -> nn.Sequential:
            last = nn.Conv2d(WIDTH, len(bias), 1)
            last.bias = nn.Parameter(bias)
            middle = ORWNet(WIDTH) if orwnet else Conv(WIDTH, WIDTH, 3)
            return nn.Sequential(Conv(channels, WIDTH, 3), middle, last)

        # Boxes start three cells wide. Equal biases would make them fifteen, and the loss gives
        # such poor matches almost no weight, which slows the start.
        self.box = branch(-0.5 * torch.arange(BINS).repeat(4))
        # Scores start at about five objects in a 640 px image.
        prior = math.log(5 / num_classes / (640 / stride) ** 2)
        self.classes = branch(torch.full((num_classes,), prior))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.box(x), self.classes(x)], 1)
