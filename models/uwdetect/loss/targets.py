"""The true boxes, as the loss takes them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Targets(NamedTuple):
    """Every box of a batch, in one list."""

    images: Tensor  # [G] the index of each box's image
    boxes: Tensor  # [G, 4] xyxy pixels
    labels: Tensor  # [G]

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(tensor.to(device, non_blocking=True) for tensor in self))
