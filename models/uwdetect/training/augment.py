"""Training augmentation: mosaic, affine maps, flips and colour."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from uwdetect.media.resizing import GREY
from uwdetect.training.config import Augmentation

MIN_VISIBLE = 0.25  # of a box's area
MIN_SIDE = 2  # pixels


class Labelled(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray  # xyxy in pixels of `image`
    labels: np.ndarray
    appeal: np.ndarray | None = None  # each box's relative chance that a view is put around it


def augment(
    sources: Sequence[Labelled],
    shape: tuple[int, int],
    strengths: Augmentation,
    rng: np.random.Generator,
) -> Labelled:
    """A training image of `shape` (width, height) from one source, or a mosaic of four."""
    (width, height), sides = shape, np.array(shape)
    if len(sources) == 1:
        tiles, slack = [(0, 0, width, height)], strengths.translate * sides
    else:
        x, y = rng.integers(sides // 4, 3 * sides // 4).tolist()
        tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        slack = np.zeros(2)

    canvas = np.empty((height, width, 3), np.uint8)
    boxes, labels = [], []
    for source, (left, top, right, bottom) in zip(sources, tiles, strict=True):
        tile = _random_view(source, np.array([right - left, bottom - top]), slack, strengths, rng)
        canvas[top:bottom, left:right] = tile.image
        boxes.append(tile.boxes + np.array([left, top, left, top]))
        labels.append(tile.labels)
    return Labelled(
        _recolour(canvas, strengths, rng),
        np.concatenate(boxes, dtype=np.float32),
        np.concatenate(labels),
    )


def _random_linear_map(strengths: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Flips, scaling, rotation and shear, as a 2 x 2 matrix."""
    flips = np.where(rng.random(2) < (strengths.fliplr, strengths.flipud), -1, 1)
    limits = np.radians([strengths.degrees, strengths.shear, strengths.shear])
    turn, *slants = rng.uniform(-limits, limits)
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    shear = np.array([[1, math.tan(slants[0])], [math.tan(slants[1]), 1]])
    return shear @ rotation * flips * rng.uniform(*strengths.scale)


def _mapped(boxes: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """`[K, 2, 2]`: the top left and bottom right of the upright boxes around the mapped ones."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ linear.T
    reach = (boxes[:, 2:] - boxes[:, :2]) / 2 @ np.abs(linear.T)
    return np.stack([centres - reach, centres + reach], 1)


def _random_view(
    source: Labelled,
    shape: np.ndarray,
    slack: np.ndarray,
    strengths: Augmentation,
    rng: np.random.Generator,
) -> Labelled:
    """Maps, then crops or pads to `shape` (width, height), in one warp."""
    linear = _random_linear_map(strengths, rng)
    low, high = _mapped(np.array([[0, 0, *source.image.shape[1::-1]]]), linear)[0]
    room = shape - (high - low)
    least, most = np.minimum(room, 0) - slack - low, np.maximum(room, 0) + slack - low
    corners = _mapped(source.boxes, linear)
    if strengths.focus and len(corners) and rng.random() < strengths.focus:
        chances = None if source.appeal is None else source.appeal / source.appeal.sum()
        first, last = corners[rng.choice(len(corners), p=chances)]
        # The offsets at which that box is all in view, or fills the view.
        least, most = np.sort([-first, shape - last], 0).clip(least, most)
    offset = rng.uniform(least, most)

    # OpenCV maps pixel centres, while boxes are measured from pixel edges.
    matrix = np.column_stack([linear, offset + (linear.sum(1) - 1) / 2])
    image = cv2.warpAffine(source.image, matrix, shape.tolist(), borderValue=(GREY,) * 3)

    corners = corners + offset
    visible = corners.clip(0, shape)
    whole, seen = corners[:, 1] - corners[:, 0], visible[:, 1] - visible[:, 0]
    keep = (seen.min(1) >= MIN_SIDE) & (seen.prod(1) >= MIN_VISIBLE * whole.prod(1))
    return Labelled(image, visible[keep].reshape(-1, 4), source.labels[keep])


def _recolour(image: np.ndarray, strengths: Augmentation, rng: np.random.Generator) -> np.ndarray:
    gains = np.array([strengths.hsv_h, strengths.hsv_s, strengths.hsv_v])
    if not gains.any():
        return image  # the trip through 8-bit HSV would round it
    hue, saturation, value = rng.uniform(-gains, gains)
    levels = np.arange(256)
    table = np.stack(
        [np.rint(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)], -1
    )
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv = cv2.LUT(hsv, table.clip(0, 255).round().astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
