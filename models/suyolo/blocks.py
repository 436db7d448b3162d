"""SU-YOLO's building blocks. Spikes `[T, N, C, H, W]` go in and come out, packed if binary.

Where the paper joins two halves and then fires, each half fires first. Neurons do not interact,
so the spikes are the same, and only spikes are ever split or joined.
"""

from typing import Any

import torch
from torch import Tensor, nn

from suyolo.layers import Layers
from uwkernels import ops
from uwkernels.nn import PerStep, SeBN

Spikes = Any  # binary ones are PackedSpikes from the kernels, and others are tensors


class Unit(nn.Module):
    """Convolution, norm and neuron."""

    def __init__(
        self, inputs: int, outputs: int, layers: Layers, size: int = 3, stride: int = 1,
        groups: int = 1, n: int = 1,
    ) -> None:  # fmt: skip
        super().__init__()
        self.conv = layers.conv(inputs, outputs, size, stride, groups)
        self.fire = layers.fire(layers.norm(outputs, n))

    def forward(self, spikes: Spikes, shortcut: Tensor | None = None) -> Spikes:
        return self.fire(self.conv(spikes), shortcut)


class Encoder(nn.Module):
    """An image to spikes. The current is the same at every step, so it is computed once."""

    def __init__(self, outputs: int, layers: Layers, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, outputs, 3, stride, padding=1, bias=False)
        self.fire = layers.fire(SeBN(outputs, 1), repeat=layers.steps)

    def forward(self, images: Tensor) -> Spikes:
        currents = self.conv(images.contiguous(memory_format=torch.channels_last))
        return self.fire(currents.unsqueeze(0))


class SUBlock1(nn.Module):
    """Halves the size and doubles the channels."""

    def __init__(self, channels: int, layers: Layers) -> None:
        super().__init__()
        self.halves = (channels, channels)
        self.entry = Unit(channels, 2 * channels, layers, stride=2)
        self.inner = Unit(channels, channels, layers, n=2)
        self.shortcut = nn.Sequential(
            layers.conv(channels, channels, 1, 2), layers.for_firing(layers.norm(channels, n=2))
        )

    def forward(self, spikes: Spikes) -> Spikes:
        waiting, active = ops.split_channels(self.entry(spikes), self.halves)
        return ops.concat_channels([waiting, self.inner(active, self.shortcut(spikes))])


class SUBlock2(nn.Module):
    """Fuses features in the neck."""

    def __init__(self, inputs: int, outputs: int, layers: Layers) -> None:
        super().__init__()
        self.halves = (outputs // 2, outputs // 2)
        self.entry = Unit(inputs, outputs, layers, size=1)
        self.inner = Unit(outputs // 2, outputs // 2, layers)

    def forward(self, spikes: Spikes) -> Spikes:
        waiting, active = ops.split_channels(self.entry(spikes), self.halves)
        return ops.concat_channels([waiting, self.inner(active)])


class SpikeSPP(nn.Module):
    """Pools currents, not spikes: a maximum over bits would be nearly all ones.

    Without `pool_first` it pools the spikes, as in the paper's Table 6.
    """

    def __init__(self, channels: int, layers: Layers, pool_first: bool = True) -> None:
        super().__init__()
        self.pool_first = pool_first
        half = channels // 2
        self.entry = nn.Sequential(
            layers.conv(channels, half, 1), layers.for_firing(layers.norm(half))
        )
        self.pool = PerStep(nn.MaxPool2d(5, 1, 2))
        self.neuron = layers.neuron()
        self.exit = Unit(3 * half, channels, layers, size=1)

    def forward(self, spikes: Spikes) -> Spikes:
        first = self.entry(spikes) if self.pool_first else self.neuron(self.entry(spikes))
        pooled = self.pool(first)
        scales = [first, pooled, self.pool(pooled)]
        if self.pool_first:
            scales = [self.neuron(scale) for scale in scales]
        return self.exit(ops.concat_channels(scales))
