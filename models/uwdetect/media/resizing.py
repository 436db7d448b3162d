"""Bringing images to the size that the networks take. csrc/detect/resize.cpp does the work."""

import numpy as np

from uwdetect.native.library import Fitted, as_image, library

GREY = 114  # fills whatever an image does not cover
MULTIPLE = 32  # of the height and width that both networks take


def extent(image: np.ndarray) -> np.ndarray:
    """(width, height, width, height): the factors from fractional xyxy boxes to pixels."""
    height, width = image.shape[:2]
    return np.array([width, height, width, height], np.float32)


def fitted_size(image: np.ndarray, size: int) -> Fitted:
    return library().uwd_fit(image.shape[1], image.shape[0], size)


def letterbox(image: np.ndarray, size: int) -> np.ndarray:
    """Resizes so that the longer side is `size`, and pads right and below to a multiple of 32."""
    fitted = fitted_size(image, size)
    padded = np.empty((fitted.padded_height, fitted.padded_width, 3), np.uint8)
    library().uwd_letterbox(as_image(image), size, padded.ctypes.data)
    return padded


def fit(image: np.ndarray, size: int) -> np.ndarray:
    """`letterbox` without the padding."""
    fitted = fitted_size(image, size)
    return letterbox(image, size)[: fitted.height, : fitted.width].copy()
