"""A contact sheet of labelled samples."""

import numpy as np

from uwdetect.data.dataset import Dataset, Sample
from uwdetect.media.draw import MIN_SIDE, draw_boxes, titled
from uwdetect.media.images import read_reduced
from uwdetect.media.resizing import extent, fit

SAMPLES, COLUMNS = 12, 4


def draw_sheet(data: Dataset) -> np.ndarray:
    tiles = [_tile(sample, data.names) for sample in _choose(data)]
    tiles.sort(key=len)  # rows of one height waste less space
    starts = range(0, len(tiles), COLUMNS)
    return _join([_join(tiles[start : start + COLUMNS], axis=1) for start in starts], axis=0)


def _choose(data: Dataset) -> list[Sample]:
    """A seeded choice, which starts with a sample of each class so that rare ones are seen."""
    shuffled = [data[i] for i in np.random.default_rng(0).permutation(len(data)).tolist()]
    examples = {label: sample for sample in shuffled for label in sample.labels.tolist()}
    return list(dict.fromkeys([*examples.values(), *shuffled]))[:SAMPLES]


def _tile(sample: Sample, names: tuple[str, ...]) -> np.ndarray:
    image = fit(read_reduced(sample.path, MIN_SIDE)[0], MIN_SIDE)
    picture = draw_boxes(image, sample.fractions * extent(image), sample.labels, names)
    return titled(picture, sample.path.name)


def _join(pictures: list[np.ndarray], axis: int) -> np.ndarray:
    across = max(picture.shape[1 - axis] for picture in pictures)
    padded = []
    for picture in pictures:
        margins = [(0, 0)] * 3
        margins[1 - axis] = 0, across - picture.shape[1 - axis]
        padded.append(np.pad(picture, margins, constant_values=255))
    return np.concatenate(padded, axis)
