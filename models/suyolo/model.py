"""The network."""

from collections.abc import Collection

from torch import Tensor, nn

from suyolo.blocks import Encoder, SpikeSPP, SUBlock1, SUBlock2, Unit
from suyolo.filters import FILTERS, ImageFilter
from suyolo.head import READOUTS, Head
from suyolo.norms import NORMS, Norms
from uwkernels import ops
from uwkernels.nn import SpikeDenoiser


def _check_images(images: Tensor) -> None:
    if images.ndim != 4 or images.shape[1] != 3 or images.shape[2] % 16 or images.shape[3] % 16:
        raise ValueError(
            "SUYOLO: expected images of shape [N, 3, H, W] whose sides are multiples of 16, "
            f"got {list(images.shape)}"
        )


def _check_choice(what: str, got: object, choices: Collection[object]) -> None:
    if got not in choices:
        raise ValueError(f"SUYOLO: expected {what} in {list(choices)}, got {got!r}")


class SUYOLO(nn.Module):
    """RGB `[N, 3, H, W]` in [0, 1], sides a multiple of 16, to raw maps `[N, 64 + classes, h, w]`.

    `width` scales the channels: the encoder has `64 * width`, rounded to a multiple of 8.
    `denoise` is the spike denoiser, nothing, or a "mean" or "gaussian" filter in its place.
    """

    strides = (8, 16)

    def __init__(
        self,
        num_classes: int,
        width: float = 1.0,
        time_steps: int = 4,
        readout: str = "potential",
        denoise: bool | str = True,
        norm: str = "sebn",
        pool_first: bool = True,
    ) -> None:
        super().__init__()
        if not (num_classes >= 1 and width > 0 and time_steps >= 1):
            raise ValueError(
                "SUYOLO: expected positive num_classes, width and time_steps, "
                f"got {num_classes}, {width} and {time_steps}"
            )
        _check_choice("a readout", readout, READOUTS)
        _check_choice("denoise", denoise, [True, False, *FILTERS])
        _check_choice("a norm", norm, NORMS)
        c, norms = 8 * max(1, round(8 * width)), Norms(norm, time_steps)
        self.filter = ImageFilter(denoise) if isinstance(denoise, str) else None
        self.encoder = Encoder(c, time_steps)
        self.denoiser = SpikeDenoiser() if denoise and self.filter is None else nn.Identity()
        self.to_stride8 = nn.Sequential(
            Unit(c, c, norms, stride=2), SUBlock1(c, norms), SUBlock1(2 * c, norms)
        )
        self.to_stride16 = nn.Sequential(SUBlock1(4 * c, norms), SpikeSPP(8 * c, norms, pool_first))
        self.fuse_fine = SUBlock2(12 * c, 4 * c, norms)
        self.down = Unit(4 * c, 4 * c, norms, stride=2)
        self.fuse_coarse = SUBlock2(12 * c, 4 * c, norms)
        self.heads = nn.ModuleList(
            Head(4 * c, num_classes, stride, norms, readout) for stride in self.strides
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        _check_images(images)
        if self.filter is not None:
            images = self.filter(images)
        fine = self.to_stride8(self.denoiser(self.encoder(images)))
        coarse = self.to_stride16(fine)
        fine = self.fuse_fine(ops.concat_channels([ops.upsample_spikes(coarse, 2), fine]))
        coarse = self.fuse_coarse(ops.concat_channels([self.down(fine), coarse]))
        return [self.heads[0](fine), self.heads[1](coarse)]
