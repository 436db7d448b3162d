"""Finding, reading, resizing and writing images. In memory they are RGB uint8 `[H, W, 3]`."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from uwdetect.errors import InputError

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
GREY = 114  # fills whatever an image does not cover
MULTIPLE = 32  # of the height and width that both networks take


def find_images(folder: Path, recursive: bool = False) -> list[Path]:
    """The images in `folder`, sorted, without hidden files such as macOS's `._a.jpg`."""
    paths: Iterable[Path] = folder.rglob("*") if recursive else folder.iterdir()
    found = sorted(
        path
        for path in paths
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise InputError(f"{folder}: no images ({', '.join(SUFFIXES)}) in this folder")
    return found


def read_image(path: Path) -> np.ndarray:
    """The image as 8-bit RGB, turned upright by its EXIF orientation."""
    data = np.frombuffer(path.read_bytes(), np.uint8)
    try:
        image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    except cv2.error:  # an empty file, or more pixels than OpenCV allows
        image = None
    if image is None:
        raise InputError(f"{path}: not an image, or a damaged one")
    return image


def write_image(path: Path, image: np.ndarray) -> None:
    _, data = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    path.write_bytes(data.tobytes())


def extent(image: np.ndarray) -> np.ndarray:
    """(width, height, width, height): the factors from fractional xyxy boxes to pixels."""
    height, width = image.shape[:2]
    return np.array([width, height, width, height], np.float32)


def fit(image: np.ndarray, size: int) -> np.ndarray:
    """Resizes so that the longer side is `size`."""
    height, width = image.shape[:2]
    scale = size / max(height, width)
    shape = max(1, round(width * scale)), max(1, round(height * scale))
    # Bilinear is faster, but skips pixels when it shrinks by more than half.
    method = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    return cv2.resize(image, shape, interpolation=method)


def letterbox(image: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Fits to `size` and pads the right and bottom edges up to a multiple of 32.

    Also returns the factors that take xyxy boxes back to the pixels of `image`.
    """
    fitted = fit(image, size)
    bottom, right = (-side % MULTIPLE for side in fitted.shape[:2])
    padded = cv2.copyMakeBorder(fitted, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)
    return padded, extent(image) / extent(fitted)
