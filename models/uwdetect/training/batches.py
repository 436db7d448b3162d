"""An endless, seeded stream of augmented training batches."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from uwdetect.common.stopping import STOP_SIGNALS
from uwdetect.common.terminal import progress_bar
from uwdetect.data.dataset import Sample
from uwdetect.loss.targets import Targets
from uwdetect.media.images import read_reduced
from uwdetect.media.resizing import extent, fit
from uwdetect.training.augment import Labelled, augment
from uwdetect.training.config import TrainConfig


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
        image = fit(read_reduced(sample.path, self.size)[0], self.size)
        return Labelled(image, sample.fractions * extent(image), sample.labels)


def class_factors(samples: Sequence[Sample], balance: float) -> dict[int, float]:
    """A class that is in k times fewer images than the commonest has the factor `k ** balance`."""
    images = Counter(label for sample in samples for label in set(sample.labels.tolist()))
    return {label: (max(images.values()) / count) ** balance for label, count in images.items()}


def repeat_factors(samples: Sequence[Sample], balance: float) -> np.ndarray:
    """How often each image comes up in a pass, which its rarest class decides."""
    factors = class_factors(samples, balance)
    return np.array(
        [max(map(factors.__getitem__, s.labels.tolist()), default=1.0) for s in samples]
    )


class Order(NamedTuple):
    """Everything that decides a batch, so that any worker makes the same one."""

    step: int
    slots: list[tuple[int, int]]  # a place in the step's images, and the sample that goes there
    mosaic: bool


class BatchMaker(Dataset[tuple[Tensor, Targets]]):
    def __init__(self, cache: ImageCache, config: TrainConfig) -> None:
        self.cache, self.config = cache, config
        self.factors = repeat_factors(cache.samples, config.balance)
        self.cumulative = self.factors.cumsum()
        self.class_factors = class_factors(cache.samples, config.balance)

    def _source(self, index: int) -> Labelled:
        """In it, each class draws views by its factor, however many of its boxes there are."""
        source = self.cache[index]
        labels = source.labels.tolist()
        boxes = Counter(labels)
        appeal = [self.class_factors[label] / boxes[label] for label in labels]
        return source._replace(appeal=np.array(appeal))

    def indices(self) -> Iterator[int]:
        """Shuffled passes over the samples, with the repeat factors rounded at random."""
        rng = np.random.default_rng(self.config.seed)
        while True:
            repeats = (self.factors + rng.random(len(self.factors))).astype(int)
            yield from rng.permutation(np.arange(len(repeats)).repeat(repeats)).tolist()

    def __getitem__(self, order: Order) -> tuple[Tensor, Targets]:
        items = []
        for place, index in order.slots:
            rng = np.random.default_rng((self.config.seed, order.step + 1, place))
            draws = rng.uniform(0, self.cumulative[-1], 3 if order.mosaic else 0)
            sources = [self._source(i) for i in (index, *self.cumulative.searchsorted(draws))]
            items.append(augment(sources, self.config.canvas, self.config, rng))
        images, boxes, labels, _ = zip(*items, strict=True)
        owners = np.repeat(np.arange(len(items)), [len(part) for part in labels])
        targets = (owners, np.concatenate(boxes), np.concatenate(labels))
        return torch.from_numpy(np.stack(images)), Targets(*map(torch.from_numpy, targets))


def training_batches(
    cache: ImageCache,
    config: TrainConfig,
    mosaic: Callable[[int], bool],
    workers: int = 0,
    pin: bool = False,
    skip: int = 0,
    share: slice = slice(None),
) -> Iterator[tuple[Tensor, Targets]]:
    """uint8 `[batch, height, width, 3]` images and their boxes. `mosaic` is asked for each step.

    The stream starts after `skip` batches, and holds this process's `share` of each.
    """
    maker = BatchMaker(cache, config)

    def orders() -> Iterator[Order]:
        indices = maker.indices()
        for step in itertools.count():
            places = itertools.count()
            for _ in range(config.accumulate):
                slots = [(next(places), next(indices)) for _ in range(config.batch)]
                yield Order(step, slots[share], mosaic(step))

    loader = DataLoader(
        maker,
        batch_size=None,
        sampler=itertools.islice(orders(), skip, None),
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_start_worker,
        # Forked workers share the cache's memory. Python's default would copy it to each.
        multiprocessing_context="fork" if workers else None,
    )
    return iter(loader)


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)  # the workers are the parallelism
    # A terminal or systemd signals every process, and the run needs its workers to end its step.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    threading.Thread(target=_end_on_the_parents_signal, daemon=True).start()


def _end_on_the_parents_signal() -> None:
    parent = multiprocessing.parent_process()
    while parent and signal.sigwaitinfo(STOP_SIGNALS).si_pid != parent.pid:
        pass
    os._exit(0)
