"""The stock nano-scale CSP backbone."""

from torch import Tensor, nn

from wavedet.blocks import CSP, SPPF, Conv


def _stage(cin: int, cout: int, depth: int) -> nn.Sequential:
    return nn.Sequential(Conv(cin, cout, 3, 2), CSP(cout, cout, depth, residual=True))


class Backbone(nn.Module):
    """Images to P2, P3, P4 and P5: 32, 64, 128 and 256 channels at strides 4 to 32."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Conv(3, 16, 3, 2)
        self.stage2 = _stage(16, 32, 1)
        self.stage3 = _stage(32, 64, 2)
        self.stage4 = _stage(64, 128, 2)
        self.stage5 = _stage(128, 256, 1)
        self.pool = SPPF(256)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        p2 = self.stage2(self.stem(images))
        p3 = self.stage3(p2)
        p4 = self.stage4(p3)
        return p2, p3, p4, self.pool(self.stage5(p4))
