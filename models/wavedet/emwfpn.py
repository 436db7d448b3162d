"""The Efficient Multi-scale Weighted Feature Pyramid Network (eq. 14-15)."""

import torch
from torch import Tensor, nn

from wavedet.blocks import Conv, upsample
from wavedet.repconv import RepConv


class WeightedFusion(nn.Module):
    """A mean of its inputs with learned, non-negative weights."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(inputs))

    def shares(self) -> Tensor:
        weight = self.weight.relu()
        return weight / (weight.sum() + 1e-4)

    def forward(self, maps: list[Tensor]) -> Tensor:
        shares = self.shares()
        total = maps[0] * shares[0]
        for i in range(1, len(maps)):
            total = torch.addcmul(total, maps[i], shares[i])
        return total

    def simplified(self) -> nn.Module:
        return FixedFusion(self.shares().tolist())


class FixedFusion(nn.Module):
    """`WeightedFusion` with its shares as constants, summed in one buffer."""

    def __init__(self, shares: list[float]) -> None:
        super().__init__()
        self.shares = shares

    def forward(self, maps: list[Tensor]) -> Tensor:
        total = maps[0] * self.shares[0]
        for i in range(1, len(self.shares)):
            total = total.add_(maps[i], alpha=self.shares[i])
        return total


class CSPStage(nn.Module):
    """A bypass beside a residual RepConv and 3x3 convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.bypass = Conv(channels, half)
        self.enter = Conv(channels, half)
        self.pair = nn.Sequential(RepConv(half), Conv(half, half, 3))
        self.merge = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.enter(x)
        return self.merge(torch.cat([self.bypass(x), self.pair(y) + y], 1))


class EMWFPN(nn.Module):
    """P2 to P5 in, three 64-channel maps out, through six weighted fusions."""

    widths = (64, 64, 64)

    def __init__(self) -> None:
        super().__init__()
        c = 64

        def node(inputs: int) -> nn.Sequential:
            return nn.Sequential(WeightedFusion(inputs), CSPStage(c))

        self.i3, self.i4, self.i5 = Conv(64, c), Conv(128, c), Conv(256, c)
        self.down = nn.ModuleDict(
            {"p2": Conv(32, c, 3, 2)}
            | {name: Conv(c, c, 3, 2) for name in ("i3", "i4", "m3", "m4", "o3", "o4")}
        )
        self.m5, self.m4, self.m3 = node(2), node(3), node(3)
        self.o3, self.o4, self.o5 = node(2), node(4), node(3)

    def forward(self, p2: Tensor, p3: Tensor, p4: Tensor, p5: Tensor) -> list[Tensor]:
        down = self.down
        i3, i4, i5 = self.i3(p3), self.i4(p4), self.i5(p5)
        m5 = self.m5([i5, down["i4"](i4)])
        m5_up = upsample(m5)
        m4 = self.m4([i4, down["i3"](i3), m5_up])
        m4_up = upsample(m4)
        m3 = self.m3([i3, down["p2"](p2), m4_up])
        o3 = self.o3([m3, m4_up])
        o4 = self.o4([m4, down["m3"](m3), m5_up, down["o3"](o3)])
        o5 = self.o5([m5, down["m4"](m4), down["o4"](o4)])
        return [o3, o4, o5]
