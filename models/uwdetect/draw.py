"""Pictures of detections."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from uwdetect.inference import Result

FONT = cv2.FONT_HERSHEY_SIMPLEX
MIN_SIDE = 640  # smaller images are enlarged, so that the captions do not hide the objects


def draw(result: Result, names: Sequence[str]) -> np.ndarray:
    """A copy of the result's image with its boxes, class names and scores."""
    longest = max(result.image.shape[:2])
    zoom = max(1.0, MIN_SIDE / longest)
    picture = cv2.resize(result.image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    line = max(1, round(longest * zoom / 800))
    font_scale = 0.42 * line

    rows = zip((result.boxes * zoom).round().astype(int), result.scores, result.labels, strict=True)
    for (left, top, right, bottom), score, label in reversed(list(rows)):  # the best on top
        colour = _colour(label)
        cv2.rectangle(picture, (left, top), (right, bottom), colour, line + 1)
        caption = f"{names[label]} {score:.2f}"
        (width, height), descent = cv2.getTextSize(caption, FONT, font_scale, line)
        x, y = max(0, min(left, picture.shape[1] - width)), max(top, height + descent)
        cv2.rectangle(picture, (x, y - height - descent), (x + width, y), colour, cv2.FILLED)
        origin = (x, y - descent)
        cv2.putText(picture, caption, origin, FONT, font_scale, (0, 0, 0), line, cv2.LINE_AA)
    return picture


def _colour(label: int) -> list[int]:
    hue = (0.13 + label * 0.382) % 1  # steps of the golden angle keep any number of classes apart
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1.0)]
