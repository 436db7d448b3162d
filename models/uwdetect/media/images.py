"""Reading and writing images. In memory they are RGB uint8 `[H, W, 3]`."""

import importlib.util
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from uwdetect.errors import InputError

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 1 << 30

JPEG_REDUCTIONS = (8, 4, 2)
MAX_JPEG_PADDING = 16  # bytes, which webcams leave between the pixels and a marker

_JPEG_QUIRKS = ("subsampling", "Invalid SOS parameters", "JFIF revision", "Adobe color transform")
_MARKERS_AFTER_PIXELS = (*range(0xD0, 0xDB), 0xC4)  # restarts, the end, and a further scan
_TURNS = {  # for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_PNG_BIT_DEPTH = 24  # its place in the file
# Pillow's name for each format that we write, and its options.
_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".bmp": ("BMP", {}),
    ".png": ("PNG", {"compress_level": 1}),
    ".tif": ("TIFF", {"compression": "tiff_lzw"}),
    ".tiff": ("TIFF", {"compression": "tiff_lzw"}),
    ".webp": ("WEBP", {"lossless": True}),
}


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
    header = _header(io.BytesIO(data), path)
    width, height = header.size
    if header.jpeg:
        # A factor with a remainder would leave a part pixel at an edge, and shift every box.
        exact = (f for f in JPEG_REDUCTIONS if width % f == height % f == 0)
        factor = next((f for f in exact if max(width, height) >= f * size), 1)
        try:
            # Other decoders would return what they could of a damaged JPEG, without a word.
            stored_width = height if header.orientation in _SIDEWAYS else width
            stored = simplejpeg.decode_jpeg(data, min_width=stored_width // factor, strict=True)
            return turn_upright(stored, header.orientation), header.size
        except ValueError as error:
            if not _is_harmless(str(error), data):
                raise InputError(f"{path}: not an image, or a damaged one ({error})") from None
    image = _open(io.BytesIO(data), path)
    if _bits_per_sample(image, data) > 8:
        pixels = to_8_bits(_decode_16_bits(data, path))
    else:
        image.info.pop("transparency", None)  # Pillow would warn that RGB cannot hold it
        try:
            pixels = np.array(image.convert("RGB"))
        except (OSError, EOFError, SyntaxError, ValueError):
            raise _damaged(path) from None
        if not isinstance(image, TiffImageFile):  # which Pillow has turned already
            pixels = turn_upright(pixels, header.orientation)
    return pixels, (pixels.shape[1], pixels.shape[0])


def _bits_per_sample(image: Image.Image, data: bytes) -> int:
    if isinstance(image, TiffImageFile):
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
    return data[_PNG_BIT_DEPTH] if isinstance(image, PngImageFile) else 8


def _decode_16_bits(data: bytes, path: Path) -> np.ndarray:
    """Upright RGB. Pillow keeps only the high bytes, and a camera may use only the low ones."""
    if importlib.util.find_spec("cv2") is None:
        raise InputError(f"{path}: a 16-bit image needs OpenCV: pip install opencv-python-headless")
    import cv2

    # OpenCV would print several lines about a damaged file, which our one line names.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    image = None
    with suppress(cv2.error):
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if image is None:
        raise _damaged(path)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def turn_upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation."""
    turn = _TURNS.get(orientation)
    return image if turn is None else np.array(Image.fromarray(image).transpose(turn))


def _is_harmless(complaint: str, jpeg: bytes) -> bool:
    """Whether the strict decoder met a camera's known quirk, and not damage to the pixels."""
    extra = re.search(r"(\d+) extraneous bytes before marker 0x(..)", complaint)
    if extra is None:
        return any(quirk in complaint for quirk in _JPEG_QUIRKS)
    count, marker = int(extra[1]), int(extra[2], 16)
    if marker not in _MARKERS_AFTER_PIXELS:
        return True
    # Damage makes the pixels end early too, but what it leaves over is long and varied.
    end = jpeg.rfind(b"\xff\xd9")
    return count <= MAX_JPEG_PADDING or (marker == 0xD9 and len(set(jpeg[end - count : end])) == 1)


def to_8_bits(image: np.ndarray) -> np.ndarray:
    """Cameras store 10, 12 or 14 bits in a 16-bit file, which does not say how many it uses."""
    used = int(np.bitwise_or.reduce(image, axis=None))
    highest, lowest = used.bit_length(), (used & -used).bit_length() - 1
    if used and highest <= lowest + 8:  # 8 bits that were shifted up, however dark the image is
        shift = min(lowest, 8)
    elif (image >> 8 == image & 255).all():  # 8 bits that were multiplied by 257
        shift = 8
    else:
        shift = highest + highest % 2 - 8
    return (image >> shift).astype(np.uint8)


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
    size = (height, width) if orientation in _SIDEWAYS else (width, height)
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


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    suffix, file = suffix.lower(), io.BytesIO()
    if suffix not in (".jpg", ".jpeg", *_FORMATS):
        raise InputError(f"expected an image's suffix, such as .jpg or .png, got {suffix!r}")
    try:
        if suffix not in _FORMATS:
            return simplejpeg.encode_jpeg(np.ascontiguousarray(image), 95, colorsubsampling="420")
        name, options = _FORMATS[suffix]
        Image.fromarray(image).save(file, name, **options)
    except ValueError:
        size = f"{image.shape[1]} x {len(image)}"
        raise InputError(f"an image of {size} is too large for {suffix}") from None
    return file.getvalue()


def write_image(path: Path, image: np.ndarray) -> None:
    path.write_bytes(encode_image(image, path.suffix))
