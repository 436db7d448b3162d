"""Plots in which class names stay the user's own text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from uwdetect.common.files import write_atomically

WIDE_FONTS = ("Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC", "WenQuanYi Micro Hei")


@contextmanager
def figure_style() -> Iterator[None]:
    """Make and save figures within this."""
    fonts = ["DejaVu Sans", *(font for font in WIDE_FONTS if font in fontManager.get_font_names())]
    style = {"text.parse_math": False, "text.usetex": False, "font.family": fonts}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save_figure(figure: Figure, path: Path) -> None:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120)
    write_atomically(path, png.getvalue())
