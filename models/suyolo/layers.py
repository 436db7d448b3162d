"""The kinds of norm, neuron and convolution that a network is made of."""

from dataclasses import dataclass

from torch import Tensor, nn

from suyolo.norms import NORMS
from uwkernels.nn import IF, ILIF, NormFire, SeBN, SpikeConv2d
from uwkernels.nn.trained_conv import gains_from_trained_conv
from uwkernels.ops.trained_conv.registration import trained_conv

# A new norm's result reaches an integer neuron's top level at this many standard deviations.
DEVIATIONS_TO_TOP = 2.5


class LevelConv2d(nn.Conv2d):
    """`nn.Conv2d` for integer spikes `[T, N, C, H, W]`. `freeze` finds that they are integers."""

    def forward(self, spikes: Tensor) -> Tensor:
        maps = spikes.flatten(0, 1)
        if gains_from_trained_conv(maps, self):
            currents = trained_conv(maps, self.weight, self.bias)
        else:
            currents = super().forward(maps)
        return currents.unflatten(0, spikes.shape[:2])


@dataclass(frozen=True)
class Layers:
    """Makes a network's layers. With one level its spikes are binary, as in the paper."""

    norm_kind: str
    steps: int
    levels: int

    def conv(
        self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1,
        bias: bool = False,
    ) -> nn.Conv2d:  # fmt: skip
        kind = SpikeConv2d if self.levels == 1 else LevelConv2d
        return kind(inputs, outputs, size, stride, size // 2, groups=groups, bias=bias)

    def norm(self, channels: int, n: int = 1) -> SeBN:
        return NORMS[self.norm_kind](channels, self.steps, n)

    def for_firing(self, norm: SeBN) -> SeBN:
        """`norm`, started so that the neuron after it uses all its levels."""
        if self.levels > 1:
            nn.init.constant_(norm.weight, self.levels / DEVIATIONS_TO_TOP)
        return norm

    def neuron(self) -> IF | ILIF:
        if self.levels == 1:
            return IF(surrogate="atan", detach_reset=True)
        return ILIF(self.levels, decay=0)

    def fire(self, norm: SeBN, repeat: int = 1) -> NormFire:
        return NormFire(self.for_firing(norm), self.neuron(), repeat, packed=self.levels == 1)
