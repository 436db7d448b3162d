"""The baseline's neck, which EMWFPN replaces."""

import torch
from torch import Tensor, nn

from wavedet.blocks import CSP, Conv, upsample


class PAN(nn.Module):
    """One pass from coarse to fine and one back, joined by concatenation. P2 is not used."""

    widths = (64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.m4 = CSP(256 + 128, 128)
        self.o3 = CSP(128 + 64, 64)
        self.down3 = Conv(64, 64, 3, 2)
        self.o4 = CSP(64 + 128, 128)
        self.down4 = Conv(128, 128, 3, 2)
        self.o5 = CSP(128 + 256, 256)

    def forward(self, p2: Tensor, p3: Tensor, p4: Tensor, p5: Tensor) -> list[Tensor]:
        m4 = self.m4(torch.cat([upsample(p5), p4], 1))
        o3 = self.o3(torch.cat([upsample(m4), p3], 1))
        o4 = self.o4(torch.cat([self.down3(o3), m4], 1))
        o5 = self.o5(torch.cat([self.down4(o4), p5], 1))
        return [o3, o4, o5]
