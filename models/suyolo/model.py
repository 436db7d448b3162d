"""The network."""

from collections.abc import Collection

from torch import Tensor, nn

from suyolo.blocks import Encoder, SpikeSPP, SUBlock1, SUBlock2, Unit
from suyolo.filters import FILTERS, ImageFilter
from suyolo.head import READOUTS, Head
from suyolo.layers import Layers
from suyolo.norms import NORMS
from uwkernels import ops
from uwkernels.nn import SpikeDenoiser

MOST_LEVELS = 7  # three binary digits, which the kernels can still add and need not multiply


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
    With more `levels` than 1, spikes are integers up to that number, in one time step and with
    no denoiser.
    An `encoder_stride` of 2 halves the image in the encoder, not in the layer after it.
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
        levels: int = 1,
        encoder_stride: int = 1,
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
        if not (1 <= levels <= MOST_LEVELS and (levels == 1 or time_steps == 1)):
            raise ValueError(
                f"SUYOLO: expected levels of 1, or up to {MOST_LEVELS} with time_steps=1, "
                f"got levels={levels} with time_steps={time_steps}"
            )
        _check_choice("an encoder_stride", encoder_stride, [1, 2])
        c, layers = 8 * max(1, round(8 * width)), Layers(norm, time_steps, levels)
        self.filter = ImageFilter(denoise) if isinstance(denoise, str) else None
        self.encoder = Encoder(c, layers, encoder_stride)
        has_denoiser = denoise and self.filter is None and levels == 1
        self.denoiser = SpikeDenoiser() if has_denoiser else nn.Identity()
        self.to_stride8 = nn.Sequential(
            Unit(c, c, layers, stride=2 // encoder_stride),
            SUBlock1(c, layers),
            SUBlock1(2 * c, layers),
        )
        self.to_stride16 = nn.Sequential(
            SUBlock1(4 * c, layers), SpikeSPP(8 * c, layers, pool_first)
        )
        self.fuse_fine = SUBlock2(12 * c, 4 * c, layers)
        self.down = Unit(4 * c, 4 * c, layers, stride=2)
        self.fuse_coarse = SUBlock2(12 * c, 4 * c, layers)
        self.heads = nn.ModuleList(
            Head(4 * c, num_classes, stride, layers, readout) for stride in self.strides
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
