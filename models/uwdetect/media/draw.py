"""Pictures of detections, heat maps and spikes. Nothing here needs torch."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from uwdetect.media.boxes import intersections
from uwdetect.media.lettering import LAST_LETTER, text_size, write_text
from uwdetect.media.resizing import fit

LETTERS = 11  # their size in pixels, for each pixel of a line's width
MOST_CAPTIONS = 1000
TITLE, GAP = 24, 6  # pixels
MIN_SIDE = 640  # smaller images are enlarged, so that the captions do not hide the objects


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    scores: np.ndarray | None = None,
    captions: Sequence[str] | None = None,
) -> np.ndarray:
    """A copy of `image` with xyxy boxes, captioned by default with their classes and scores.

    No caption covers a box or another caption. One that finds no room is shortened or left out,
    and a legend then names the colours.
    """
    picture, zoom = _enlarged(image)
    corners = (boxes * zoom).round().astype(int).reshape(-1, 4)
    # Lines and letters grow with the image, but only as far as the usual box does.
    usual = np.median(corners[:, 2:] - corners[:, :2]) if len(corners) else 0
    line = max(1, round(min(max(picture.shape[:2]) / 800, usual / 40)))
    corners += np.array([-1, -1, 1, 1]) * (line + 1)  # so that the line lies around the animal
    for box, label in zip(corners[::-1].tolist(), labels[::-1], strict=True):
        _outline(picture, box, _colour(label), line + 1)

    taken, unnamed = np.vstack([corners, np.zeros_like(corners)]), set()
    for index, label in enumerate(labels.tolist()):
        name = drawable_name(names, label)
        score = "" if scores is None else f"{scores[index]:.2f}"
        texts = [f"{name} {score}".strip(), score] if captions is None else [captions[index]]
        texts = [text for text in texts if text and index < MOST_CAPTIONS]
        rooms = ((text, _room(picture, text, corners[index], taken, line)) for text in texts)
        text, room = next(((text, room) for text, room in rooms if room is not None), ("", None))
        if room is not None:
            taken[len(corners) + index] = room
            _caption(picture, text, room[0], room[1], _colour(label), line)
        if not text.startswith(name):
            unnamed.add(label)
    if unnamed:
        _legend(picture, {label: drawable_name(names, label) for label in sorted(unnamed)}, taken)
    return picture


def drawable_name(names: Sequence[str], label: int) -> str:
    return names[label] if all(c <= LAST_LETTER for c in names[label]) else f"class {label}"


def _room(
    picture: np.ndarray, text: str, box: np.ndarray, taken: np.ndarray, line: int
) -> np.ndarray | None:
    """A free place for a caption, above or below its box."""
    width, height = text_size(text, LETTERS * line)
    lefts = np.clip([box[0], box[2] - width], 0, max(0, picture.shape[1] - width))
    tops = [top for top in (box[1] - height, box[3]) if 0 <= top <= len(picture) - height]
    places = np.array([(x, y, x + width, y + height) for y in tops for x in lefts]).reshape(-1, 4)
    free = places[~intersections(places, taken).any(1)]
    return free[0] if len(free) else None


def _legend(picture: np.ndarray, names: dict[int, str], taken: np.ndarray) -> None:
    """In the first corner where it covers nothing, if there is one."""
    line = max(1, round(max(picture.shape[:2]) / 1600))
    width, height = np.max([text_size(name, LETTERS * line) for name in names.values()], 0)
    xs, ys = (0, picture.shape[1] - width), (0, len(picture) - height * len(names))
    places = np.array([(x, y, x + width, y + height * len(names)) for y in ys for x in xs])
    for left, top, _, _ in places[~intersections(places, taken).any(1)][:1]:
        for row, (label, name) in enumerate(names.items()):
            _caption(picture, name, left, top + row * height, _colour(label), line)


def with_heat(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Under a map from 0 (blue) to 1 (red)."""
    from matplotlib import colormaps  # which takes longer to import than a first detection does

    size = image.shape[1], image.shape[0]
    levels = np.asarray(Image.fromarray(_bytes(heat)).resize(size, Image.Resampling.BILINEAR))
    colours = colormaps["turbo"](levels, bytes=True)[..., :3]
    return np.array(Image.blend(Image.fromarray(image), Image.fromarray(colours), 0.45))


def titled(picture: np.ndarray, title: str) -> np.ndarray:
    """With a white margin, in which the title stands above it."""
    framed = np.pad(picture, ((TITLE, GAP), (GAP, GAP), (0, 0)), constant_values=255)
    write_text(framed, title[:70], GAP, GAP, 13)
    return framed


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
    pixels = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
    room_for_title = max(0, 380 - pixels.shape[1])
    return titled(np.pad(pixels, ((0, 0), (0, room_for_title), (0, 0)), constant_values=255), title)


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values * 255.0).round().astype(np.uint8)


def _enlarged(image: np.ndarray) -> tuple[np.ndarray, float]:
    zoom = MIN_SIDE / max(image.shape[:2])
    if zoom <= 1:
        return image.copy(), 1.0
    return fit(image, MIN_SIDE), zoom


def _outline(picture: np.ndarray, box: Sequence[int], colour: Sequence[int], width: int) -> None:
    """Along the inside of the box. A side beyond the picture is drawn at its edge."""
    left, top, right, bottom = (max(0, side) for side in box)
    inside = picture[top:bottom, left:right]
    inside[:width] = inside[-width:] = inside[:, :width] = inside[:, -width:] = colour


def _caption(
    picture: np.ndarray, text: str, left: int, top: int, colour: Sequence[int], line: int
) -> None:
    (width, height), left, top = text_size(text, LETTERS * line), max(0, left), max(0, top)
    picture[top : top + height, left : left + width] = colour
    write_text(picture, text, left, top, LETTERS * line)


def _colour(label: int) -> list[int]:
    hue = (0.13 + label * 0.382) % 1  # steps of the golden angle keep any number of classes apart
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1.0)]
