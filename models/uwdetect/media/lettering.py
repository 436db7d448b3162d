"""Black text on images, in the font that comes with Matplotlib."""

import functools
import importlib.util
import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

LAST_LETTER = "\u04ff"  # the end of Cyrillic. The font lacks most later scripts, such as Chinese.

_font_lock = threading.Lock()  # a FreeType font serves one thread at a time


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Found without importing Matplotlib, which takes longer than a first detection does.
    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    fonts = Path(package.origin).with_name("mpl-data") / "fonts/ttf"
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", size)


@functools.lru_cache(4096)
def _shade(text: str, size: int) -> np.ndarray:
    """`[height, width, 1]`: the share of the background that each pixel keeps."""
    line = " ".join(text.encode(errors="replace").decode().splitlines())
    with _font_lock:
        font = _font(size)
        paper = Image.new("L", (round(font.getlength(line)) + 2, sum(font.getmetrics())), 255)
        ImageDraw.Draw(paper).text((1, 0), line, 0, font)
    return np.asarray(paper, np.float32)[..., None] / 255


def text_size(text: str, size: int) -> tuple[int, int]:
    """Its width and height in pixels, for letters of `size` pixels."""
    height, width, _ = _shade(text, size).shape
    return width, height


def write_text(picture: np.ndarray, text: str, left: int, top: int, size: int) -> None:
    """In place. What lies beyond the right or lower edge is cut off."""
    shade = _shade(text, size)
    region = picture[top : top + shade.shape[0], left : left + shade.shape[1]]
    region[:] = region * shade[: region.shape[0], : region.shape[1]]
