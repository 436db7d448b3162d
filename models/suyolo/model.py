"""The network."""

from torch import Tensor, nn

from suyolo.blocks import Encoder, SpikeSPP, SUBlock1, SUBlock2, Unit
from suyolo.head import READOUTS, Head
from uwkernels import ops
from uwkernels.nn import SpikeDenoiser


class _CheckImages(nn.Module):
    """A module of its own, so that it is still there after `freeze`."""

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != 3 or images.shape[2] % 16 or images.shape[3] % 16:
            raise ValueError(
                "SUYOLO: expected images of shape [N, 3, H, W] whose sides are multiples of 16, "
                f"got {list(images.shape)}"
            )
        return images


class SUYOLO(nn.Module):
    """RGB `[N, 3, H, W]` in [0, 1], sides a multiple of 16, to raw maps `[N, 64 + classes, h, w]`.

    `width` scales the channels: the encoder has `64 * width`, rounded to a multiple of 8.
    """

    strides = (8, 16)

    def __init__(
        self,
        num_classes: int,
        width: float = 1.0,
        time_steps: int = 4,
        readout: str = "potential",
        denoise: bool = True,
    ) -> None:
        super().__init__()
        if not (num_classes >= 1 and width > 0 and time_steps >= 1):
            raise ValueError(
                "SUYOLO: expected positive num_classes, width and time_steps, "
                f"got {num_classes}, {width} and {time_steps}"
            )
        if readout not in READOUTS:
            raise ValueError(f"SUYOLO: expected a readout in {list(READOUTS)}, got {readout!r}")
        c, steps = 8 * max(1, round(8 * width)), time_steps
        self.check = _CheckImages()
        self.encoder = Encoder(c, steps)
        self.denoiser = SpikeDenoiser() if denoise else nn.Identity()
        self.to_stride8 = nn.Sequential(
            Unit(c, c, steps, stride=2), SUBlock1(c, steps), SUBlock1(2 * c, steps)
        )
        self.to_stride16 = nn.Sequential(SUBlock1(4 * c, steps), SpikeSPP(8 * c, steps))
        self.fuse_fine = SUBlock2(12 * c, 4 * c, steps)
        self.down = Unit(4 * c, 4 * c, steps, stride=2)
        self.fuse_coarse = SUBlock2(12 * c, 4 * c, steps)
        self.heads = nn.ModuleList(
            Head(4 * c, num_classes, stride, steps, readout) for stride in self.strides
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        fine = self.to_stride8(self.denoiser(self.encoder(self.check(images))))
        coarse = self.to_stride16(fine)
        fine = self.fuse_fine(ops.concat_channels([ops.upsample_spikes(coarse, 2), fine]))
        coarse = self.fuse_coarse(ops.concat_channels([self.down(fine), coarse]))
        return [self.heads[0](fine), self.heads[1](coarse)]
