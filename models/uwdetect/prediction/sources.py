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
from uwdetect.listing import find_footage, is_video
from uwdetect.resizing import extent, letterbox
from uwdetect.result import Frame
from uwdetect.threads import ahead
from uwdetect.video.address import is_address, may_hold_a_password, parse_address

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
    if isinstance(source, str) and is_address(source):
        parse_address(source)
        return [source]
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        if may_hold_a_password(str(path)):
            raise InputError(
                "a source is no file or folder, nor an address such as rtsp://user:password@host/"
                "path (it is not shown, as it may hold a password)"
            )
        raise InputError(f"{path}: no such file or folder")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: not a file or folder; a camera goes by its number, such as 0")
    return [*find_footage(path)]


def is_image_file(source: Source) -> bool:
    return isinstance(source, Path) and not is_video(source.name)


def prepare(sources: Iterable[Source], size: int) -> Iterator[Prepared | InputError]:
    """Every image and frame, in order, with an error in the place of what could not be read."""
    # An iterator is not read ahead: its next item may be slow to come, or reuse the last's memory.
    for group in [sources] if isinstance(sources, Sequence) else ([s] for s in sources):
        yield from _prepare_all([item for source in group for item in expand(source)], size)


def prepare_or_raise(sources: Iterable[Source], size: int) -> Iterator[Prepared]:
    for item in prepare(sources, size):
        if isinstance(item, InputError):
            raise item
        yield item


def prepare_one(image: StrPath | np.ndarray, size: int) -> Prepared:
    first, *others = expand(image)
    if others or not (isinstance(first, np.ndarray) or is_image_file(first)):
        raise InputError("expected one image: a file or an RGB array")
    return next(prepare_or_raise([first], size))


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
            try:
                for pixels, frame in _frames(source):
                    yield _prepare_pixels(pixels, size)._replace(path=path, frame=frame)
            except InputError as error:
                yield error


def _frames(source: StrPath | int) -> Iterator[tuple[np.ndarray, Frame]]:
    # Imported here, so that predicting on photos does not wait for PyAV.
    from uwdetect.video.camera import read_camera
    from uwdetect.video.reading import read_video

    if isinstance(source, int):
        return read_camera(source)
    if isinstance(source, str):  # `expand` has made every path a `Path`
        return read_camera(parse_address(source))
    return read_video(Path(source))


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
