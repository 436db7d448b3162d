"""Generated seabed scenes with exact labels, for the demo and the tests."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import yaml
from numpy.random import Generator

from uwdetect.media.images import write_image

WIDTH, HEIGHT = 384, 288
RADII = (20, 42)  # of an animal, in pixels
SPRITE = 96  # the side of the square that a shape is drawn in, before it is scaled
MIDDLE = SPRITE // 2

Shape = Callable[[np.ndarray, Generator], None]  # draws brightness; 0 stays transparent


def _polar(angles: np.ndarray, radii: np.ndarray | float) -> np.ndarray:
    points = np.stack([np.cos(angles), np.sin(angles)], -1) * np.reshape(radii, (-1, 1))
    return (MIDDLE + points * (MIDDLE - 2)).round().astype(np.int32)


def _urchin(sprite: np.ndarray, rng: Generator) -> None:
    for tip in _polar(rng.uniform(0, 2 * np.pi, 110), rng.uniform(0.7, 1, 110)):
        cv2.line(sprite, (MIDDLE, MIDDLE), tip, rng.uniform(0.5, 1.4), 2)
    cv2.circle(sprite, (MIDDLE, MIDDLE), SPRITE // 5, 0.6, cv2.FILLED)


def _starfish(sprite: np.ndarray, rng: Generator) -> None:
    angles = np.arange(10) * np.pi / 5 + rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.08, 10)
    outline = _polar(angles, np.tile([0.92, 0.34], 5))
    cv2.fillPoly(sprite, [outline], 0.9)
    cv2.polylines(sprite, [outline], True, 0.75, 5)
    for reach in (0.2, 0.4, 0.6, 0.8):
        for spot in _polar(angles[::2], reach):
            cv2.circle(sprite, spot, 2, 1.3, cv2.FILLED)


def _scallop(sprite: np.ndarray, rng: Generator) -> None:
    facing = rng.uniform(0, 2 * np.pi)
    (hinge,) = _polar(np.array([facing + np.pi]), 0.7)
    cv2.fillPoly(sprite, [_polar(facing + np.array([2.4, 2.65, -2.65, -2.4]), 0.8)], 0.8)
    rim = _polar(facing + np.linspace(-1.9, 1.9, 20), 0.8)
    for i in range(len(rim) - 1):
        cv2.fillPoly(sprite, [np.array([hinge, rim[i], rim[i + 1]])], 1.05 if i % 2 else 0.75)


def _stone(sprite: np.ndarray, rng: Generator) -> None:
    outline = _polar(np.arange(9) * 2 * np.pi / 9, rng.uniform(0.6, 1, 9))
    cv2.fillPoly(sprite, [outline], 1.0)
    sprite *= np.linspace(1.25, 0.7, SPRITE)[:, None]  # lit from above


ANIMALS: dict[str, tuple[Shape, tuple[int, int, int]]] = {
    "urchin": (_urchin, (40, 24, 52)),
    "starfish": (_starfish, (240, 105, 55)),
    "scallop": (_scallop, (255, 232, 220)),
}


def _noise(rng: Generator, cells: int) -> np.ndarray:
    coarse = rng.standard_normal((cells * HEIGHT // WIDTH, cells), np.float32)
    return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]


def _paint(
    image: np.ndarray, shape: Shape, colour: np.ndarray, place: np.ndarray, rng: Generator
) -> tuple[int, int, int, int]:
    """Paints a shape at `place` (x, y, radius), and returns its left, top, width and height."""
    x, y, radius = place.tolist()
    sprite = np.zeros((SPRITE, SPRITE), np.float32)
    shape(sprite, rng)
    layers = np.dstack([sprite, (sprite > 0).astype(np.float32)])
    shade, cover = np.dsplit(cv2.resize(layers, (2 * radius,) * 2, interpolation=cv2.INTER_AREA), 2)
    patch = image[y - radius : y + radius, x - radius : x + radius]
    patch[:] = patch * (1 - cover) + shade * colour
    left, top, width, height = cv2.boundingRect((cover > 0.5).astype(np.uint8))
    return x - radius + left, y - radius + top, width, height


def _place(rng: Generator, radii: tuple[int, int]) -> np.ndarray:
    radius = rng.integers(*radii)
    return np.array([*rng.integers(radius, (WIDTH - radius, HEIGHT - radius)), radius])


def make_scene(rng: Generator) -> tuple[np.ndarray, list[tuple[float, ...]]]:
    """An RGB image of animals among stones, and its YOLO label rows."""
    sand = 1 + 0.08 * _noise(rng, 6) + 0.04 * _noise(rng, 40) + 0.04 * _noise(rng, 200)
    image = sand * np.array([170, 155, 120], np.float32)
    for _ in range(rng.integers(8, 20)):
        grey = rng.uniform(75, 150) * rng.uniform(0.92, 1.08, 3)
        _paint(image, _stone, grey, _place(rng, (4, 26)), rng)

    rows: list[tuple[float, ...]] = []
    taken: list[np.ndarray] = []
    for _ in range(rng.integers(4, 10)):
        place = _place(rng, RADII)
        if any(np.hypot(*(place - other)[:2]) < place[2] + other[2] for other in taken):
            continue
        taken.append(place)
        label = int(rng.integers(len(ANIMALS)))
        shape, colour = list(ANIMALS.values())[label]
        x, y, w, h = _paint(image, shape, colour * rng.uniform(0.85, 1.1, 3), place, rng)
        rows.append((label, (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT))

    # Ripples of sunlight, then water that thickens towards the top of the frame.
    image *= 1 + 0.14 * np.exp(-12 * _noise(rng, 14) ** 2)
    water = rng.uniform((5, 95, 100), (30, 135, 150))
    haze = np.linspace(rng.uniform(0.4, 0.55), rng.uniform(0.2, 0.3), HEIGHT)[:, None, None]
    return (image * (1 - haze) + water * haze).clip(0, 255).astype(np.uint8), rows


def write_scenes(root: Path, counts: dict[str, int], seed: int = 0) -> None:
    """Writes a YOLO-format data set with `counts[split]` scenes in each split."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        images, labels = root / "images" / split, root / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for index in range(count):
            image, rows = make_scene(rng)
            write_image(images / f"{index:04}.jpg", image)
            np.savetxt(labels / f"{index:04}.txt", rows, "%.6g")
    config = {split: f"images/{split}" for split in counts} | {"names": list(ANIMALS)}
    (root / "data.yaml").write_text(yaml.safe_dump(config))
