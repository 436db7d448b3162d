"""The detection head: from spikes to a raw map of box distributions and class logits."""

import math

import torch
from torch import Tensor, nn

from suyolo.blocks import Spikes, Unit
from suyolo.layers import Layers

BOX_CHANNELS = 4 * 16  # a distribution over 16 bins for each side


class PotentialReadout(nn.Module):
    """The paper's form: the potential of a neuron that never fires, after SeBN with n = T."""

    def __init__(self, inputs: int, outputs: int, layers: Layers, bias: Tensor) -> None:
        super().__init__()
        self.conv = layers.conv(inputs, outputs, 1)
        self.norm = layers.norm(outputs, n=layers.steps)
        self.norm.bias = nn.Parameter(bias.expand_as(self.norm.bias) / layers.steps)

    def forward(self, spikes: Spikes) -> Tensor:
        return self.norm(self.conv(spikes)).sum(0)


class MeanReadout(nn.Module):
    """The form that the authors released: the mean current."""

    def __init__(self, inputs: int, outputs: int, layers: Layers, bias: Tensor) -> None:
        super().__init__()
        self.conv = layers.conv(inputs, outputs, 1, bias=True)
        self.conv.bias = nn.Parameter(bias)

    def forward(self, spikes: Spikes) -> Tensor:
        return self.conv(spikes).mean(0)


READOUTS = {"potential": PotentialReadout, "mean": MeanReadout}


class Head(nn.Module):
    def __init__(
        self, channels: int, classes: int, stride: int, layers: Layers, readout: str
    ) -> None:
        super().__init__()
        hidden = min(channels, BOX_CHANNELS)
        prior = math.log(5 / classes / (640 / stride) ** 2)  # five objects in 640 x 640 pixels
        # A flat start would predict boxes 15 cells wide, which overlap few objects enough to learn.
        small_boxes = -0.5 * torch.arange(16).repeat(4)
        self.boxes = nn.Sequential(
            Unit(channels, hidden, layers),
            Unit(hidden, hidden, layers, groups=4),
            READOUTS[readout](hidden, BOX_CHANNELS, layers, small_boxes),
        )
        self.classes = nn.Sequential(
            Unit(channels, channels, layers),
            Unit(channels, channels, layers),
            READOUTS[readout](channels, classes, layers, torch.full((classes,), prior)),
        )

    def forward(self, spikes: Spikes) -> Tensor:
        return torch.cat([self.boxes(spikes), self.classes(spikes)], 1)
