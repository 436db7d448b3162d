"""From whatever `predict` is given to a stream of images that are ready for the network."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from uwdetect.errors import InputError
from uwdetect.files import StrPath
from uwdetect.images import read_reduced
from uwdetect.listing import is_image, walk
from uwdetect.prediction import video
from uwdetect.resizing import extent, letterbox
from uwdetect.result import Frame
from uwdetect.threads import ahead

Source = StrPath | np.ndarray | int
OnError = Callable[[InputError], None] | None

DECODING_THREADS = min(8, os.cpu_count() or 1)


class Prepared(NamedTuple):
    path: Path | None
    pixels: np.ndarray
    size: tuple[int, int]  # of the original
    frame: Frame | None
    padded: np.ndarray
    factors: np.ndarray  # from xyxy in `padded` to xyxy in the original


def expand(source: Source) -> list[Source]:
    """The files that a path stands for, as `Path`s; any other source, once checked, as it is."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
            raise InputError(
                f"expected an RGB uint8 array [H, W, 3], got {source.dtype} {list(source.shape)}"
            )
        return [source]
    if type(source) is int and 0 <= source < 2**16:
        return [source]
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "expected a path, an RGB uint8 array or a camera's number as a source, "
            f"got {type(source).__name__}"
        )
    if isinstance(source, str) and "://" in source:
        if not source.startswith(video.CAMERA_SCHEMES):
            schemes = ", ".join(video.CAMERA_SCHEMES)
            raise InputError(f"an address must be a camera's ({schemes}); download files first")
        return [source]
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: not a file or folder; a camera goes by its number, such as 0")
    _, names = next(walk(path, recursive=False))
    found: list[Source] = [path / n for n in names if is_image(n) or video.is_video(n)]
    if not found:
        raise InputError(f"{path}: no images or videos in this folder; subfolders are not searched")
    return found


def is_image_file(source: Source) -> bool:
    return isinstance(source, Path) and not video.is_video(source.name)


def prepare(sources: Iterable[Source], size: int, on_error: OnError = None) -> Iterator[Prepared]:
    """Every image and frame, in order. A file that cannot be read goes to `on_error`, if given."""
    # An iterator is not read ahead: its next item may be slow to come, or reuse the last's memory.
    for group in [sources] if isinstance(sources, Sequence) else ([s] for s in sources):
        for item in _prepare_all([item for source in group for item in expand(source)], size):
            if isinstance(item, Prepared):
                yield item
            elif on_error is None:
                raise item
            else:
                on_error(item)


def prepare_one(image: StrPath | np.ndarray, size: int) -> Prepared:
    first, *others = expand(image)
    if others or not (isinstance(first, np.ndarray) or is_image_file(first)):
        raise InputError("expected one image: a file or an RGB array")
    return next(prepare([first], size))


def _prepare_all(sources: list[Source], size: int) -> Iterator[Prepared | InputError]:
    for files, run in itertools.groupby(sources, is_image_file):
        if files:
            paths = cast(Iterable[Path], run)
            yield from ahead(partial(_prepare_file, size=size), paths, DECODING_THREADS)
            continue
        for source in run:
            if isinstance(source, np.ndarray):
                yield _prepare_pixels(source, size)
                continue
            path = source if isinstance(source, Path) else None
            frames = video.read_video(path) if path else video.read_camera(cast(int | str, source))
            try:
                for pixels, frame in frames:
                    yield _prepare_pixels(pixels, size)._replace(path=path, frame=frame)
            except InputError as error:
                yield error


def _prepare_file(path: Path, size: int) -> Prepared | InputError:
    try:
        pixels, original = read_reduced(path, size)
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"{path}: {error.strerror}")
    item = _prepare_pixels(pixels, size)
    factors = item.factors * (np.array(original * 2, np.float32) / extent(pixels))
    return item._replace(path=path, size=original, factors=factors)


def _prepare_pixels(pixels: np.ndarray, size: int) -> Prepared:
    height, width = pixels.shape[:2]
    return Prepared(None, pixels, (width, height), None, *letterbox(pixels, size))
