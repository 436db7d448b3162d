"""Loading libuwdetect, with the types of uwdetect.h and stages.h in csrc/detect."""

import ctypes
import functools
import importlib.metadata
from ctypes import POINTER, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from uwdetect.errors import InputError

FILE = "libuwdetect.so"
OUT_OF_RESOURCES = 3
DETECTION = np.dtype([("box", np.float32, 4), ("score", np.float32), ("label", np.int32)])


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Image(ctypes.Structure):
    _fields_ = (
        ("pixels", c_void_p),
        *_fields(c_int32, "width height"),
        ("row_stride", c_size_t),
        ("order", c_int32),
    )


class Options(ctypes.Structure):
    _fields_ = (("size", c_int32), *_fields(c_float, "conf iou"))


class Fitted(ctypes.Structure):
    _fields_ = _fields(c_int32, "width height padded_width padded_height")


class Placement(ctypes.Structure):
    _fields_ = (*_fields(c_int32, "width height"), ("fitted", Fitted))


class Level(ctypes.Structure):
    _fields_ = (
        ("values", c_void_p),
        *_fields(c_int64, "channel_step cell_step"),
        *_fields(c_int32, "rows columns stride"),
    )


_FOUND = (POINTER(Options), c_void_p, c_size_t, POINTER(c_size_t))
# The arguments of each function that returns a status.
_FALLIBLE = {
    "uwd_check_file": (c_char_p,),
    "uwd_model_load": (c_char_p, POINTER(c_void_p)),
    "uwd_detector_create": (c_void_p, c_int32, POINTER(c_void_p)),
    "uwd_detect": (c_void_p, POINTER(Image), *_FOUND),
    "uwd_letterbox": (POINTER(Image), c_int32, c_void_p),
    "uwd_decode_maps": (POINTER(Level), c_int32, c_int32, POINTER(Placement), *_FOUND),
    "uwd_decode_boxes": (c_void_p, c_void_p, c_int64, c_int32, POINTER(Placement), *_FOUND),
}


@functools.cache
def library() -> ctypes.CDLL:
    """A call releases Python's lock, and raises its failure."""
    path = Path(__file__).with_name(FILE)
    if not path.exists():  # an editable installation keeps what it built apart from the sources
        path = Path(
            str(importlib.metadata.distribution("uwkernels").locate_file("uwdetect/native")), FILE
        )
    loaded = ctypes.CDLL(str(path))
    loaded.uwd_last_error.restype = c_char_p
    loaded.uwd_fit.restype, loaded.uwd_fit.argtypes = Fitted, [c_int32] * 3
    for function in (loaded.uwd_model_free, loaded.uwd_detector_free):
        function.restype, function.argtypes = None, [c_void_p]
    for name, arguments in _FALLIBLE.items():
        function = getattr(loaded, name)
        function.argtypes, function.errcheck = arguments, _raise_failure
    return loaded


def _raise_failure(status: Any, *_: Any) -> Any:
    if status:
        message = library().uwd_last_error().decode(errors="replace")
        raise MemoryError(message) if status == OUT_OF_RESOURCES else InputError(message)


def as_image(pixels: np.ndarray) -> Image:
    """From RGB uint8 `[H, W, 3]`, which is copied only if its rows are not plain bytes."""
    height, width = pixels.shape[:2]
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise InputError(f"expected RGB bytes, got {pixels.dtype} {list(pixels.shape)}")
    if pixels.strides[1:] != (3, 1) or pixels.strides[0] < 3 * width:
        pixels = pixels.copy(order="C")
    image = Image(pixels.ctypes.data, width, height, pixels.strides[0], 0)
    image.owner = pixels  # which keeps them alive
    return image
