"""What the ways to run a network have in common."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from uwdetect.media.resizing import fitted_size, letterbox
from uwdetect.native.decoding import Found, Thresholds
from uwdetect.native.library import Placement

MOST_DEFAULT_THREADS = 8  # one small image gives more of them too little to do


@dataclass(eq=False)
class Input:
    """An image on its way into a network."""

    pixels: np.ndarray  # a file may have been decoded at less than its `original` size
    original: tuple[int, int]  # the width and height in which boxes are wanted
    size: int  # the longer side that the network is to see
    _padded: np.ndarray | None = None

    def padded(self) -> np.ndarray:
        if self._padded is None:
            self._padded = letterbox(self.pixels, self.size)
        return self._padded

    @property
    def placement(self) -> Placement:
        return Placement(*self.original, fitted_size(self.pixels, self.size))


class Runner(Protocol):
    batch: int  # the images that it does best to take at once
    takes_padded: bool  # whether it asks for `Input.padded`, which other threads can make ahead

    def detect(self, images: list[Input], thresholds: Thresholds) -> list[Found]:
        """The images have one padded shape."""


def default_threads() -> int:
    """As PyTorch would be told, or else the cores that this process may use."""
    told = os.environ.get("OMP_NUM_THREADS", "")
    if told.isdecimal() and int(told):
        return int(told)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_THREADS)
