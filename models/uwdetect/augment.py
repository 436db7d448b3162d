"""Training augmentation: mosaic, scale, translation, flip and colour."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from uwdetect.images import GREY

SCALES = (0.6, 1.5)
SHIFT = 0.1  # how far a lone image may slide off the canvas, as a fraction of it
HSV_GAINS = np.array([0.015, 0.5, 0.35])
MIN_VISIBLE = 0.25  # of a box's area
MIN_SIDE = 2  # pixels


class Labelled(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray  # xyxy in pixels of `image`
    labels: np.ndarray


def augment(sources: Sequence[Labelled], size: int, rng: np.random.Generator) -> Labelled:
    """A `size` x `size` training image from one source, or a mosaic of four."""
    if len(sources) == 1:
        tiles, slack = [(0, 0, size, size)], SHIFT * size
    else:
        x, y = rng.integers(size // 4, 3 * size // 4, 2).tolist()
        tiles, slack = [(0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)], 0.0

    canvas = np.empty((size, size, 3), np.uint8)
    boxes, labels = [], []
    for source, (left, top, right, bottom) in zip(sources, tiles, strict=True):
        tile = _random_view(source, np.array([right - left, bottom - top]), slack, rng)
        canvas[top:bottom, left:right] = tile.image
        boxes.append(tile.boxes + np.array([left, top, left, top]))
        labels.append(tile.labels)
    return Labelled(
        _recolour(canvas, rng), np.concatenate(boxes, dtype=np.float32), np.concatenate(labels)
    )


def _random_view(
    source: Labelled, shape: np.ndarray, slack: float, rng: np.random.Generator
) -> Labelled:
    """Scales, flips and crops or pads to `shape` (width, height), in one warp."""
    scale = np.full(2, rng.uniform(*SCALES))
    scaled = scale * source.image.shape[1::-1]
    room = shape - scaled
    offset = rng.uniform(np.minimum(room, 0) - slack, np.maximum(room, 0) + slack)
    if rng.random() < 0.5:
        scale[0], offset[0] = -scale[0], offset[0] + scaled[0]

    # OpenCV maps pixel centres, while boxes are measured from pixel edges.
    matrix = np.column_stack([np.diag(scale), offset + (scale - 1) / 2])
    image = cv2.warpAffine(source.image, matrix, shape.tolist(), borderValue=(GREY,) * 3)

    corners = np.sort(source.boxes.reshape(-1, 2, 2) * scale + offset, axis=1)
    visible = corners.clip(0, shape)
    whole, seen = corners[:, 1] - corners[:, 0], visible[:, 1] - visible[:, 0]
    keep = (seen.min(1) >= MIN_SIDE) & (seen.prod(1) >= MIN_VISIBLE * whole.prod(1))
    return Labelled(image, visible[keep].reshape(-1, 4), source.labels[keep])


def _recolour(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hue, saturation, value = rng.uniform(-HSV_GAINS, HSV_GAINS)
    levels = np.arange(256)
    table = np.stack(
        [np.rint(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)], -1
    )
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv = cv2.LUT(hsv, table.clip(0, 255).round().astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
