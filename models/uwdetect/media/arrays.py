"""Images that are given in memory: NumPy arrays, PyTorch tensors and Pillow's images."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from uwdetect.errors import InputError
from uwdetect.media.images import MAX_PIXELS, to_8_bits

CHANNELS = (1, 3, 4)  # grey, colour, and colour with transparency


def is_in_memory(source: Any) -> bool:
    return isinstance(source, np.ndarray | Image.Image) or _is_tensor(source)


def _is_tensor(source: Any) -> bool:
    return any(
        kind.__module__ == "torch" and kind.__name__ == "Tensor" for kind in type(source).__mro__
    )


def as_rgb_images(source: Any, bgr: bool = False) -> list[np.ndarray]:
    """Each image of it as RGB uint8 `[H, W, 3]`. `bgr` is the order of an array's channels."""
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        is_deep = upright.mode.startswith(("I", "F"))  # which `convert` would clip
        return as_rgb_images(np.asarray(upright if is_deep else upright.convert("RGB")))
    is_tensor = _is_tensor(source)
    if is_tensor:
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    batch = (
        source
        if source.ndim == 4
        else source[None, ..., None]
        if source.ndim == 2
        else source[None]
    )
    has_them_first = batch.ndim == 4 and batch.shape[1] in CHANNELS
    has_them_last = batch.ndim == 4 and batch.shape[3] in CHANNELS
    if not (has_them_first or has_them_last) or 0 in batch.shape[1:]:
        raise InputError(
            "expected an image of shape [H, W], [H, W, C] or [C, H, W] with 1, 3 or 4 channels, "
            f"or a batch of the last two; got {list(source.shape)}"
        )
    if has_them_first and source.ndim > 2 and (is_tensor or not has_them_last):
        batch = np.moveaxis(batch, 1, -1)
    if batch.shape[1] * batch.shape[2] > MAX_PIXELS:
        raise InputError(f"an image is over the limit of {MAX_PIXELS // 10**6} million pixels")
    channels = [0, 0, 0] if batch.shape[3] == 1 else slice(2, None, -1) if bgr else slice(3)
    return [np.ascontiguousarray(_as_bytes(image[..., channels])) for image in batch]


def _as_bytes(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind == "u" and image.itemsize == 2:
        return to_8_bits(image)
    if image.dtype.kind != "f":
        raise InputError(f"expected pixels of uint8, uint16 or floats, got {image.dtype}")
    levels = np.rint(image * np.float32(255))
    if not (levels.min() >= 0 and levels.max() <= 255):
        raise InputError(
            f"expected floats from 0 to 1 as pixels, got {image.min():g} to {image.max():g}"
        )
    return levels.astype(np.uint8)
