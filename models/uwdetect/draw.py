"""Pictures of detections, heat maps and spikes. Nothing here needs torch."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np

from uwdetect.result import Result

FONT = cv2.FONT_HERSHEY_SIMPLEX
LAST_LETTER = "\u04ff"  # the font ends with Cyrillic, and draws any later letter as "?"
WHITE = (255, 255, 255)
MIN_SIDE = 640  # smaller images are enlarged, so that the captions do not hide the objects


def draw(result: Result, names: Sequence[str]) -> np.ndarray:
    """A copy of the result's image with its boxes, class names and scores."""
    return draw_boxes(result.image, result.boxes, result.labels, names, result.scores)


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray | None = None,
) -> np.ndarray:
    """A copy of `image` with captioned xyxy boxes, the first on top."""
    picture, zoom = _enlarged(image)
    line = max(1, round(max(picture.shape[:2]) / 800))
    corners = (boxes * zoom).round().astype(int)
    for (left, top, right, bottom), label in zip(corners[::-1], labels[::-1], strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), _colour(label), line + 1)
    for i in reversed(range(len(corners))):  # after the boxes, so that no edge crosses a caption
        name = names[labels[i]]
        name = name if all(c <= LAST_LETTER for c in name) else f"class {labels[i]}"
        caption = name if scores is None else f"{name} {scores[i]:.2f}"
        _caption(picture, caption, corners[i, 0], corners[i, 1], _colour(labels[i]), line)
    return picture


def draw_heat(result: Result, names: Sequence[str], heat: np.ndarray) -> np.ndarray:
    """The detections over a map from 0 (blue) to 1 (red)."""
    colours = cv2.applyColorMap(_bytes(cv2.resize(heat, result.size)), cv2.COLORMAP_TURBO)
    blend = cv2.addWeighted(result.image, 0.55, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.45, 0)
    return draw_boxes(blend, result.boxes, result.labels, names, result.scores)


def draw_spikes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """From spikes `[T, C, h, w]`: all maps' mean, and below it the map that changed the most."""
    changes = (before != after).sum((2, 3))
    step, channel = np.unravel_index(changes.argmax(), changes.shape)
    which, share = f"step {step}, channel {channel}", changes.sum() / before.size
    flipped = (before != after).mean((0, 1))
    old, new = before[step, channel], after[step, channel]
    panels = {
        f"before: mean of all maps, {before.mean():.1%} firing": before.mean((0, 1)),
        f"after: mean of all maps, {after.mean():.1%} firing": after.mean((0, 1)),
        f"changed, {share:.2%} (white: {flipped.max():.0%})": flipped / (flipped.max() or 1),
        f"before: {which}": old,
        f"after: {which}": new,
        "removed (red) and filled (green)": np.dstack([old & ~new, new & ~old, old & False]),
    }
    pictures = [_panel(title, values) for title, values in panels.items()]
    return np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])])


def _panel(title: str, values: np.ndarray) -> np.ndarray:
    zoom = math.ceil(MIN_SIDE / max(values.shape[:2]))
    pixels = _bytes(values).repeat(zoom, 0).repeat(zoom, 1)
    pixels = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    right = max(4, 320 - pixels.shape[1])  # room for the title
    panel = cv2.copyMakeBorder(pixels, 24, 4, 4, right, cv2.BORDER_CONSTANT, value=WHITE)
    _caption(panel, title, 4, 22, WHITE, 1)
    return panel


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values * 255.0).round().astype(np.uint8)


def _enlarged(image: np.ndarray) -> tuple[np.ndarray, float]:
    zoom = MIN_SIDE / max(image.shape[:2])
    if zoom <= 1:
        return image.copy(), 1.0
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC), zoom


def _caption(
    picture: np.ndarray, text: str, left: int, bottom: int, colour: Sequence[int], line: int
) -> None:
    scale = 0.42 * line
    (width, height), descent = cv2.getTextSize(text, FONT, scale, line)
    x, y = max(0, min(left, picture.shape[1] - width)), max(bottom, height + descent)
    cv2.rectangle(picture, (x, y - height - descent), (x + width, y), colour, cv2.FILLED)
    cv2.putText(picture, text, (x, y - descent), FONT, scale, (0, 0, 0), line, cv2.LINE_AA)


def _colour(label: int) -> list[int]:
    hue = (0.13 + label * 0.382) % 1  # steps of the golden angle keep any number of classes apart
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1.0)]
