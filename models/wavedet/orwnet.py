"""The ORWNet block (eq. 17-20): a channel gate computed from wavelet sub-bands."""

import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels.nn import WTConv2d
from wavedet.blocks import norm


class ORWNet(nn.Module):
    """Scales each channel of its input by a factor between 1 and e."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.wavelet = WTConv2d(channels, channels, 5, bias=False, base=False)
        self.norm = norm(channels)
        self.gate = nn.Sequential(
            nn.Linear(channels, channels // reduction, bias=False),
            nn.ReLU(),
            nn.Linear(channels // reduction, channels, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        # Without the GELU, the mean would cancel the three high-frequency bands exactly.
        summary = self.pool(F.gelu(self.wavelet(x))) + x.mean((2, 3))
        return x * self.gate(summary).exp()[:, :, None, None]

    def pool(self, bands: Tensor) -> Tensor:
        """The spatial mean of the normalised `bands`."""
        if self.training:
            # The mean's own gradient has no layout, and would send the norm's down a slow path.
            return F.avg_pool2d(self.norm(bands), bands.shape[2:]).flatten(1)
        # With fixed statistics the norm commutes with the mean, which saves a pass over the map.
        return self.norm(bands.mean((2, 3), keepdim=True)).flatten(1)
