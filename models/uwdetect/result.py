"""What `predict` yields."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from uwdetect.images import read_image


@dataclass(frozen=True, eq=False)
class Stream:
    """One reading of a video file or a camera."""

    name: str
    rate: Fraction  # frames a second, as stated; the frames' own times may be uneven
    tick: Fraction  # the unit of its timestamps, in seconds
    pixel_aspect: Fraction  # a pixel's width over its height
    live: bool


@dataclass(frozen=True)
class Frame:
    """A place in a stream."""

    stream: Stream
    index: int  # from 0; frames that were dropped or could not be decoded count too
    seconds: float  # from the start


@dataclass(eq=False)
class Result:
    """The detections in one image or frame, best first."""

    path: Path | None  # None for an array or a camera
    _pixels: np.ndarray  # a file may have been decoded at less than its `size`
    boxes: np.ndarray  # [K, 4] xyxy in pixels of the upright original
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] indices into the detector's names
    size: tuple[int, int] = (0, 0)  # the original's width and height; by default, the pixels'
    frame: Frame | None = None  # None unless from a video or a camera

    def __post_init__(self) -> None:
        if not any(self.size):
            self.size = self._pixels.shape[1], self._pixels.shape[0]

    @property
    def image(self) -> np.ndarray:
        """The upright original, RGB. A large JPEG is decoded in full only when this is read."""
        if self.path is not None and self._pixels.shape[1::-1] != self.size:
            self._pixels = read_image(self.path)
        return self._pixels
