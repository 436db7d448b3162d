"""Reading and writing images. In memory they are RGB uint8 `[H, W, 3]`."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from uwdetect.errors import InputError

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 1 << 30

_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,  # the "grayscale" flags hold the factor alone
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: 0,
}

# OpenCV would print several lines about a damaged file, which our one line names.
if "OPENCV_LOG_LEVEL" not in os.environ:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class Header(NamedTuple):
    size: tuple[int, int]  # width and height when upright
    orientation: int  # EXIF's; from 5 to 8 the stored image lies on its side
    jpeg: bool


def read_header(path: Path) -> Header:
    """What the start of the file says; no pixel is decoded."""
    with path.open("rb") as file:
        return _header(file, path)


def read_image(path: Path) -> np.ndarray:
    """The image as 8-bit RGB, turned upright by its EXIF orientation."""
    return read_reduced(path, MAX_PIXELS)[0]


def read_reduced(path: Path, size: int) -> tuple[np.ndarray, tuple[int, int]]:
    """As `read_image`, but a JPEG is decoded smaller while its longer side stays at least `size`.

    Also returns the width and height of the upright original.
    """
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_IMAGE_BYTES >> 20} MiB an image")
    data = path.read_bytes()
    (width, height), _, jpeg = _header(io.BytesIO(data), path)
    # A factor with a remainder would leave a part pixel at an edge, and shift every coordinate.
    exact = (f for f in _REDUCTIONS if width % f == height % f == 0)
    factor = next((f for f in exact if jpeg and max(width, height) >= f * size), 1)
    try:
        flags = cv2.IMREAD_COLOR_RGB | _REDUCTIONS[factor]
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise _damaged(path)
    return image, (image.shape[1] * factor, image.shape[0] * factor)


def _header(file: BinaryIO, path: Path) -> Header:
    image = _open(file, path)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path}: {width} x {height} pixels, over the limit of {MAX_PIXELS // 10**6} million"
        )
    if image.mode in ("F", "I"):
        raise InputError(f"{path}: signed or 32-bit pixels have no set range; save as 8 or 16-bit")
    if isinstance(image, TiffImageFile):  # Pillow gives a TIFF's size upright
        return Header(image.size, image.tag_v2.get(ExifTags.Base.Orientation, 1), False)
    exif, orientation = Image.Exif(), 1
    with suppress(Exception):  # viewers too show an image with damaged EXIF as it is stored
        exif.load(image.info.get("exif", b""))
        orientation = exif.get(ExifTags.Base.Orientation, 1)
    size = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
    return Header(size, orientation, isinstance(image, JpegImageFile))


def _open(file: BinaryIO, path: Path) -> Image.Image:
    # Not Image.open, which has a pixel limit of its own that only a global can change.
    for kind in (JpegImageFile, PngImageFile, BmpImageFile, TiffImageFile, WebPImageFile):
        file.seek(0)
        with suppress(SyntaxError, OSError, ValueError):
            return kind(file)
    raise _damaged(path)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: not an image, or a damaged one")


def write_image(path: Path, image: np.ndarray) -> None:
    _, data = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    path.write_bytes(data.tobytes())
