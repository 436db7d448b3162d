"""How the levels of a wavelet convolution fit together, on any device.

The kernels leave out the transform's factors of 1/2 and fold them into the filters. So a level's
input is the sum of each 2x2 block of the level above, and its output is added to band 0 there.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from uwkernels.ops.wavelet.layout import empty_like, halved, is_channels_last


def level_factor(level: int) -> float:
    """The factors of 1/2 on the way down to this level's bands, and back up."""
    return 0.25 ** (level + 1)


def pyramid(x: Tensor, levels: int, haar: Callable[..., None]) -> list[Tensor]:
    """The input of each level. All but the first are float32."""
    images = [x]
    for _ in range(levels - 1):
        sums = empty_like(x, x.shape[1], *halved(images[-1]), dtype=torch.float32)
        haar(images[-1], sums, "sum", is_channels_last(x))
        images.append(sums)
    return images
