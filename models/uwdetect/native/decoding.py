"""From a network's outputs to the detections in the original image."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from uwdetect.native.library import DETECTION, Level, Options, Placement, library

BINS = 16  # each side of a box is a distribution over 0 to 15 strides


class Thresholds(NamedTuple):
    conf: float  # only scores above it are kept
    iou: float  # boxes of one class that overlap more than this count as one
    most: int  # detections in one image


class Found(NamedTuple):
    """Best first."""

    boxes: np.ndarray  # [K, 4] xyxy
    scores: np.ndarray
    labels: np.ndarray

    def where(self, kept: Any) -> "Found":
        return Found(self.boxes[kept], self.scores[kept], self.labels[kept])


def collect(
    function: Callable[..., None], arguments: Sequence[Any], thresholds: Thresholds, size: int = 0
) -> Found:
    """Calls a C function whose other arguments are the options, and the place for detections."""
    rows, count = np.empty(thresholds.most, DETECTION), ctypes.c_size_t()
    options = Options(size, thresholds.conf, thresholds.iou)
    function(*arguments, options, rows.ctypes.data, len(rows), count)
    rows = rows[: count.value]
    return Found(rows["box"].copy(), rows["score"].copy(), rows["label"].astype(np.int64))


def decode_maps(
    maps: Sequence[np.ndarray], strides: Sequence[int], placement: Placement, thresholds: Thresholds
) -> Found:
    """From one image's raw maps, `[64 + classes, h, w]` each."""
    flat = [level.astype(np.float32, copy=False).reshape(len(level), -1) for level in maps]
    levels = (Level * len(maps))()
    for index, (values, level, stride) in enumerate(zip(flat, maps, strides, strict=True)):
        steps = (step // values.itemsize for step in values.strides)
        levels[index] = Level(values.ctypes.data, *steps, *level.shape[1:], stride)
    classes = len(maps[0]) - 4 * BINS
    return collect(library().uwd_decode_maps, (levels, len(maps), classes, placement), thresholds)


def decode_boxes(
    boxes: np.ndarray, scores: np.ndarray, placement: Placement, thresholds: Thresholds
) -> Found:
    """From every cell's box `[A, 4]` and scores `[A, classes]`."""
    boxes = np.ascontiguousarray(boxes, np.float32).reshape(len(scores), 4)
    scores = np.ascontiguousarray(scores, np.float32)
    arguments = boxes.ctypes.data, scores.ctypes.data, *scores.shape, placement
    return collect(library().uwd_decode_boxes, arguments, thresholds)
