"""Running a network on images."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from uwdetect.decode import detections, flatten
from uwdetect.errors import InputError
from uwdetect.files import StrPath
from uwdetect.images import extent, find_images, letterbox, read_image
from uwdetect.network import Network, to_input

GPU_BATCH = 16  # a CPU gains nothing from batches, so there each image goes alone

Source = StrPath | np.ndarray


@dataclass(frozen=True, eq=False)
class Result:
    """The detections in one image, best first."""

    path: Path | None  # None for an array
    image: np.ndarray  # RGB, upright
    boxes: np.ndarray  # [K, 4] xyxy in pixels of `image`
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] indices into the detector's names


class _Prepared(NamedTuple):
    path: Path | None
    image: np.ndarray
    padded: np.ndarray
    factors: np.ndarray


def expand(source: StrPath) -> list[Path]:
    """The image files that a path stands for."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    return find_images(path) if path.is_dir() else [path]


def detect(
    network: Network,
    model: nn.Module,
    sources: Iterable[Source],
    size: int,
    conf: float,
    iou: float,
) -> Iterator[Result]:
    """One result per image, in order. `model` is the network's own, or a frozen copy of it."""
    limit = 1 if network.device.type == "cpu" else GPU_BATCH
    prepared = (item for source in sources for item in _prepare(source, size))
    for _, alike in itertools.groupby(prepared, lambda item: item.padded.shape):
        while batch := list(itertools.islice(alike, limit)):
            yield from _detect_batch(network, model, batch, conf, iou)


def _prepare(source: Source, size: int) -> Iterator[_Prepared]:
    if not isinstance(source, np.ndarray):
        for path in expand(source):
            image = read_image(path)
            yield _Prepared(path, image, *letterbox(image, size))
    elif source.dtype == np.uint8 and source.shape[2:] == (3,) and source.size:
        yield _Prepared(None, source, *letterbox(source, size))
    else:
        raise InputError(
            f"expected an RGB uint8 array [H, W, 3], got {source.dtype} {list(source.shape)}"
        )


@torch.no_grad()
def _detect_batch(
    network: Network, model: nn.Module, batch: list[_Prepared], conf: float, iou: float
) -> list[Result]:
    images = torch.from_numpy(np.stack([item.padded for item in batch]))
    cells = flatten(model(to_input(images, network.device)), network.strides)
    results = []
    for index, item in enumerate(batch):
        boxes, scores, labels = (t.cpu().numpy() for t in detections(cells, index, conf, iou))
        boxes = (boxes * item.factors).clip(0, extent(item.image))
        keep = (boxes[:, 2:] > boxes[:, :2]).all(1)  # not wholly in the padding
        results.append(Result(item.path, item.image, boxes[keep], scores[keep], labels[keep]))
    return results
