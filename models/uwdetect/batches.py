"""An endless, seeded stream of augmented training batches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from uwdetect.augment import Labelled, augment
from uwdetect.dataset import Sample
from uwdetect.images import extent, fit, read_image
from uwdetect.terminal import progress_bar


class Targets(NamedTuple):
    """Every box of a batch, in one list."""

    images: Tensor  # [G] the index of each box's image
    boxes: Tensor  # [G, 4] xyxy pixels
    labels: Tensor  # [G]

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(tensor.to(device, non_blocking=True) for tensor in self))


class ImageCache:
    """Samples resized to `size`, of which as many as fit in `budget` bytes stay in memory.

    Every image is read here, so that a damaged one is found before training starts.
    """

    def __init__(self, samples: Sequence[Sample], size: int, budget: float) -> None:
        self.samples, self.size = samples, size
        self.kept: dict[int, Labelled] = {}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as bar:
            loaded = pool.map(self._load, range(len(samples)))
            for index, item in enumerate(bar.track(loaded, len(samples), description="reading")):
                budget -= item.image.nbytes
                if budget >= 0:
                    self.kept[index] = item

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Labelled:
        return self.kept.get(index) or self._load(index)

    def _load(self, index: int) -> Labelled:
        sample = self.samples[index]
        image = fit(read_image(sample.path), self.size)
        return Labelled(image, sample.fractions * extent(image), sample.labels)


class Order(NamedTuple):
    """Everything that decides a batch, so that any worker makes the same one."""

    indices: list[int]
    seed: tuple[int, int]
    mosaic: bool


class BatchMaker(Dataset[tuple[Tensor, Targets]]):
    def __init__(self, cache: ImageCache) -> None:
        self.cache = cache

    def __getitem__(self, order: Order) -> tuple[Tensor, Targets]:
        rng = np.random.default_rng(order.seed)
        items = []
        for index in order.indices:
            others = rng.integers(len(self.cache), size=3).tolist() if order.mosaic else []
            items.append(augment([self.cache[i] for i in (index, *others)], self.cache.size, rng))
        images, boxes, labels = zip(*items, strict=True)
        owners = np.repeat(np.arange(len(items)), [len(part) for part in labels])
        targets = (owners, np.concatenate(boxes), np.concatenate(labels))
        return torch.from_numpy(np.stack(images)), Targets(*map(torch.from_numpy, targets))


def training_batches(
    cache: ImageCache,
    batch: int,
    seed: int,
    mosaic: Callable[[int], bool],
    workers: int = 0,
    pin: bool = False,
) -> Iterator[tuple[Tensor, Targets]]:
    """uint8 `[batch, size, size, 3]` images and their boxes. `mosaic` is asked for each step."""

    def orders() -> Iterator[Order]:
        rng = np.random.default_rng(seed)
        indices = (i for _ in itertools.count() for i in rng.permutation(len(cache)).tolist())
        for step in itertools.count():
            yield Order(list(itertools.islice(indices, batch)), (seed, step + 1), mosaic(step))

    loader = DataLoader(
        BatchMaker(cache),
        batch_size=None,
        sampler=orders(),
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_start_worker,
    )
    return iter(loader)


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)  # the workers are the parallelism
