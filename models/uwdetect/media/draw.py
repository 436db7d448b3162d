"""Pictures of detections, heat maps and spikes. Nothing here needs torch."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np

from uwdetect.media.boxes import intersections

FONT = cv2.FONT_HERSHEY_SIMPLEX
LAST_LETTER = "\u04ff"  # the font ends with Cyrillic, and draws any later letter as "?"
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
    corners += [-line, -line, line, line]  # so that the line lies around the animal
    for (left, top, right, bottom), label in zip(corners[::-1].tolist(), labels[::-1], strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), _colour(label), line + 1)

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
            _caption(picture, text, room[0], room[3], _colour(label), line)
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
    width, height = _text_size(text, line)
    lefts = np.clip([box[0], box[2] - width], 0, max(0, picture.shape[1] - width))
    tops = [top for top in (box[1] - height, box[3]) if 0 <= top <= len(picture) - height]
    places = np.array([(x, y, x + width, y + height) for y in tops for x in lefts]).reshape(-1, 4)
    free = places[~intersections(places, taken).any(1)]
    return free[0] if len(free) else None


def _legend(picture: np.ndarray, names: dict[int, str], taken: np.ndarray) -> None:
    """In the first corner where it covers nothing, if there is one."""
    line = max(1, round(max(picture.shape[:2]) / 1600))
    width, height = np.max([_text_size(name, line) for name in names.values()], 0)
    xs, ys = (0, picture.shape[1] - width), (0, len(picture) - height * len(names))
    places = np.array([(x, y, x + width, y + height * len(names)) for y in ys for x in xs])
    for left, top, _, _ in places[~intersections(places, taken).any(1)][:1]:
        for row, (label, name) in enumerate(names.items(), 1):
            _caption(picture, name, left, top + row * height, _colour(label), line)


def with_heat(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Under a map from 0 (blue) to 1 (red)."""
    colours = cv2.applyColorMap(_bytes(cv2.resize(heat, image.shape[1::-1])), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(image, 0.55, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.45, 0)


def titled(picture: np.ndarray, title: str) -> np.ndarray:
    """With a white margin, in which the title stands above it."""
    framed = np.pad(picture, ((TITLE, GAP), (GAP, GAP), (0, 0)), constant_values=255)
    text = title[:70].encode(errors="replace").decode()
    cv2.putText(framed, text, (GAP, TITLE - GAP), FONT, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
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
    pixels = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    room_for_title = max(0, 380 - pixels.shape[1])
    return titled(np.pad(pixels, ((0, 0), (0, room_for_title), (0, 0)), constant_values=255), title)


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values * 255.0).round().astype(np.uint8)


def _enlarged(image: np.ndarray) -> tuple[np.ndarray, float]:
    zoom = MIN_SIDE / max(image.shape[:2])
    if zoom <= 1:
        return image.copy(), 1.0
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC), zoom


def _text_size(text: str, line: int) -> tuple[int, int]:
    (width, height), descent = cv2.getTextSize(text, FONT, 0.42 * line, line)
    return width, height + descent


def _caption(
    picture: np.ndarray, text: str, left: int, bottom: int, colour: Sequence[int], line: int
) -> None:
    (width, height), descent = cv2.getTextSize(text, FONT, 0.42 * line, line)
    left, bottom = int(left), int(bottom)
    cv2.rectangle(
        picture,
        (left, bottom - height - descent),
        (left + width - 1, bottom - 1),
        colour,
        cv2.FILLED,
    )
    cv2.putText(
        picture, text, (left, bottom - descent), FONT, 0.42 * line, (0, 0, 0), line, cv2.LINE_AA
    )


def _colour(label: int) -> list[int]:
    hue = (0.13 + label * 0.382) % 1  # steps of the golden angle keep any number of classes apart
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1.0)]
