"""Running a network on images."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from uwdetect.decode import detections, flatten
from uwdetect.devices import to_input
from uwdetect.errors import InputError
from uwdetect.prediction.sources import OnError, Prepared, Source, prepare
from uwdetect.result import Result

GPU_BATCH = 16  # a CPU gains nothing from batches, so there each image goes alone


class Trained(Protocol):
    """What a checkpoint's network and a portable file's have in common."""

    names: tuple[str, ...]
    size: int
    strides: tuple[int, ...]

    @property
    def device(self) -> torch.device: ...


def detect(
    network: Trained,
    model: nn.Module,
    sources: Iterable[Source],
    size: int,
    conf: float,
    iou: float,
    on_error: OnError = None,
) -> Iterator[Result]:
    """One result per image, in order. `model` is the network's own, or a frozen copy of it."""
    for (_, live), alike in itertools.groupby(prepare(sources, size), _kind):
        limit = 1 if live or network.device.type == "cpu" else GPU_BATCH
        while batch := list(itertools.islice(alike, limit)):
            for error in (item for item in batch if isinstance(item, InputError)):
                if on_error is None:
                    raise error
                on_error(error)
            if images := [item for item in batch if isinstance(item, Prepared)]:
                yield from _detect_batch(network, model, images, conf, iou)


def _kind(item: Prepared | InputError) -> tuple[tuple[int, ...], bool]:
    """What may share a batch. An error ends one, so that the results before it are not lost."""
    if isinstance(item, InputError):
        return (), False
    return item.padded.shape, item.frame is not None and item.frame.stream.live


def as_input(batch: list[Prepared], device: torch.device) -> Tensor:
    return to_input(torch.from_numpy(np.stack([item.padded for item in batch])), device)


@torch.no_grad()
def _detect_batch(
    network: Trained, model: nn.Module, batch: list[Prepared], conf: float, iou: float
) -> list[Result]:
    # One transfer: picking out each image's boxes on a GPU would wait for it several times.
    maps = [level.cpu() for level in model(as_input(batch, network.device))]
    cells = flatten(maps, network.strides)
    results = []
    for index, item in enumerate(batch):
        boxes, scores, labels = (t.numpy() for t in detections(cells, index, conf, iou))
        boxes = (boxes * item.factors).clip(0, np.array(item.size * 2, np.float32))
        keep = (boxes[:, 2:] > boxes[:, :2]).all(1)  # not wholly in the padding
        found = boxes[keep], scores[keep], labels[keep]
        results.append(Result(item.path, item.pixels, *found, item.size, item.frame))
    return results
