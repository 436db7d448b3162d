"""Bringing images to the size that the networks take."""

import cv2
import numpy as np

GREY = 114  # fills whatever an image does not cover
MULTIPLE = 32  # of the height and width that both networks take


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
