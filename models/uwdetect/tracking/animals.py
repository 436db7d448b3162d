"""What is known of one animal, and whether it counts."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from uwdetect.media.resizing import fit
from uwdetect.prediction.result import Result

LEAST_SIGHTINGS = 3
CROP_SIDE = 128  # pixels
CROP_MARGIN = 0.2  # of the box's longer side, all round


@dataclass(frozen=True, eq=False)
class Animal:
    number: int  # as drawn in the video
    video: str
    name: str  # of the class that it was given most, by score
    first_seconds: float
    last_seconds: float
    best_score: float
    best_seconds: float
    sightings: int  # the frames in which it was found
    crop: np.ndarray = field(repr=False)  # RGB, at its best score


class Track:
    """The sightings of what may be an animal."""

    def __init__(self, first_step: int, first_seconds: float) -> None:
        """Steps count the frames that were searched."""
        self.first_step = self.last_step = first_step
        self.first_seconds = self.last_seconds = self.best_seconds = first_seconds
        self.scores: list[float] = []
        self.best_score = 0.0
        self.votes: Counter[int] = Counter()
        self.number: int | None = None  # until it looks like an animal
        self.crop = np.empty((0, 0, 3), np.uint8)

    def add(self, step: int, seconds: float, result: Result, index: int) -> None:
        score = float(result.scores[index])
        if score > self.best_score:
            self.best_score, self.best_seconds = score, seconds
            self.crop = _crop(result.image, result.boxes[index])
        self.scores.append(score)
        self.votes[int(result.labels[index])] += score  # type: ignore[assignment]
        self.last_step, self.last_seconds = step, seconds

    @property
    def label(self) -> int:
        return self.votes.most_common(1)[0][0]

    def is_animal(self, conf: float) -> bool:
        """Whether a still of it would usually score above `conf`.

        Its best score would not do: over many frames, every stone is taken for an animal once.
        """
        missed = self.last_step - self.first_step + 1 - len(self.scores)
        usual = statistics.median(self.scores + [0.0] * missed)
        return len(self.scores) >= LEAST_SIGHTINGS and usual > conf


def _crop(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    centre, reach = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]).max() * (0.5 + CROP_MARGIN)
    (left, top), (right, bottom) = (
        np.floor(centre - reach).clip(0).astype(int),
        np.ceil(centre + reach).astype(int),
    )
    return fit(image[top:bottom, left:right], CROP_SIDE)
