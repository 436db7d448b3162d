"""Choosing a device, and sending images there."""

import torch
from torch import Tensor

from uwdetect.errors import InputError


def to_input(images: Tensor, device: torch.device) -> Tensor:
    """uint8 `[N, H, W, 3]` to the models' input, which is then channels-last."""
    return images.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device `name`; by default a CUDA GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if str(name) not in available:
        raise InputError(f"device {str(name)!r} is not available; choose {' or '.join(available)}")
    return torch.device(name)
