"""The image filters that the paper compares with its denoiser (its Table 3)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FILTERS = {"mean": (1.0, 1.0, 1.0), "gaussian": (1.0, 2.0, 1.0)}


class ImageFilter(nn.Module):
    """A 3x3 blur of RGB images. Like the denoiser, it acts in evaluation only."""

    kernel: Tensor

    def __init__(self, kind: str) -> None:
        super().__init__()
        taps = torch.tensor(FILTERS[kind]) / sum(FILTERS[kind])
        self.register_buffer("kernel", taps.outer(taps).repeat(3, 1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            return images
        padded = F.pad(images, (1, 1, 1, 1), "replicate")
        return F.conv2d(padded, self.kernel.to(images.dtype), groups=3)
