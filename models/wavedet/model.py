"""The assembled detector."""

import torch
from torch import Tensor, nn

from wavedet.backbone import Backbone
from wavedet.csgpa import CSGPA
from wavedet.emwfpn import EMWFPN
from wavedet.head import Head
from wavedet.pan import PAN


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor):  # torch.fx's stand-in has no shape to check
        return
    if images.ndim != 4 or images.shape[1] != 3 or images.shape[2] % 32 or images.shape[3] % 32:
        raise ValueError(
            "WaveDet: expected images of shape [N, 3, H, W] with H and W multiples of 32, "
            f"got {list(images.shape)}"
        )


class WaveDet(nn.Module):
    """RGB `[N, 3, H, W]` in [0, 1] to one raw map `[N, 64 + classes, H / s, W / s]` per stride.

    H and W are multiples of 32. Each switch puts the baseline's part back in place of the
    paper's. The paper's fourth contribution is a loss, which `uwdetect` applies.
    """

    strides = (8, 16, 32)

    def __init__(
        self, num_classes: int, *, csgpa: bool = True, emwfpn: bool = True, orwnet: bool = True
    ) -> None:
        super().__init__()
        if num_classes < 1:
            raise ValueError(f"WaveDet: expected at least one class, got {num_classes}")
        self.backbone = Backbone()
        self.attention = CSGPA(256) if csgpa else nn.Identity()
        self.neck = EMWFPN() if emwfpn else PAN()
        self.heads = nn.ModuleList(
            Head(width, num_classes, stride, orwnet)
            for width, stride in zip(self.neck.widths, self.strides, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        _check_images(images)
        p2, p3, p4, p5 = self.backbone(images.contiguous(memory_format=torch.channels_last))
        levels = self.neck(p2, p3, p4, self.attention(p5))
        return [head(levels[i]) for i, head in enumerate(self.heads)]
