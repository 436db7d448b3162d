"""A network in PyTorch, frozen or not."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from uwdetect.native.decoding import Found, Thresholds, decode_maps
from uwdetect.networks.devices import to_input
from uwdetect.running.runner import Input

GPU_BATCH = 16  # a CPU gains nothing from batches, so there each image goes alone


class TorchRunner:
    takes_padded = True

    def __init__(self, model: nn.Module, strides: Sequence[int], device: torch.device) -> None:
        self.model, self.strides, self.device = model, strides, device
        self.batch = 1 if device.type == "cpu" else GPU_BATCH

    @torch.no_grad()
    def detect(self, images: list[Input], thresholds: Thresholds) -> list[Found]:
        # One transfer: picking out each image's boxes on a GPU would wait for it several times.
        maps = [level.cpu().float().numpy() for level in self.model(as_input(images, self.device))]
        return [
            decode_maps([level[index] for level in maps], self.strides, image.placement, thresholds)
            for index, image in enumerate(images)
        ]


def as_input(images: list[Input], device: torch.device) -> Tensor:
    return to_input(torch.from_numpy(np.stack([image.padded() for image in images])), device)
