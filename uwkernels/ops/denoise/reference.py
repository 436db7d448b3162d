"""The definition of the SpikeDenoiser: eq. 4-8 of the SU-YOLO paper."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Each kernel, and what counts as lying outside the image.
PASSES = (
    (((0, 1, 0), (1, -1, 1), (0, 1, 0)), 1.0),
    (((1, 0, 1), (0, -1, 0), (1, 0, 1)), 1.0),
    (((-1, -1, -1), (-1, 4, -1), (-1, -1, -1)), 0.0),
)


def denoise(spikes: Tensor) -> Tensor:
    if spikes.numel() == 0:
        return spikes.clone()
    maps = spikes.flatten(0, 1).float()
    channels = maps.shape[1]
    for kernel, outside in PASSES:
        # Made on the device: a CUDA graph cannot record a copy from the host.
        taps = torch.stack([maps.new_full((), tap) for row in kernel for tap in row])
        weight = taps.view(3, 3).repeat(channels, 1, 1, 1)
        response = F.conv2d(F.pad(maps, (1, 1, 1, 1), value=outside), weight, groups=channels)
        maps = torch.where(response == 4, 1 - maps, maps)
    return maps.unflatten(0, spikes.shape[:2]).to(spikes.dtype)
