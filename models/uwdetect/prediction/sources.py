"""From whatever `predict` is given to a stream of images that are ready for the network."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from uwdetect.common.threads import ahead
from uwdetect.errors import InputError
from uwdetect.media.arrays import as_rgb_images, is_in_memory
from uwdetect.media.images import read_reduced
from uwdetect.media.listing import find_footage, is_image, is_video
from uwdetect.prediction.options import DetectOptions
from uwdetect.running.runner import Input
from uwdetect.video.address import is_address, may_hold_a_password, parse_address
from uwdetect.video.stream import Frame

Source = Any  # a path, a pattern, an image in memory, or a camera's number or address
OnError = Callable[[InputError], None] | None

DECODING_THREADS = min(8, os.cpu_count() or 1)
WHOLE_SIZE = 1 << 30  # as a size to read an image at


class Prepared(NamedTuple):
    path: Path | None
    frame: Frame | None
    input: Input


def as_sources(given: Source | Iterable[Source]) -> Iterable[Source]:
    is_one = isinstance(given, str | bytes) or is_in_memory(given)
    return given if isinstance(given, Iterable) and not is_one else [given]


def expand(source: Source) -> list[Source]:
    """The files that a path stands for, as `Path`s; any other source, once checked, as it is."""
    if is_in_memory(source):
        return [source]
    if type(source) is int and 0 <= source < 2**16:
        return [source]
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "expected a path, an image in memory or a camera's number as a source, "
            f"got {type(source).__name__}"
        )
    if isinstance(source, str) and is_address(source):
        parse_address(source)
        return [source]
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        if matches := _matching(path):
            return matches
        if may_hold_a_password(str(path)):
            raise InputError(
                "a source is no file or folder, nor an address such as rtsp://user:password@host/"
                "path (it is not shown, as it may hold a password)"
            )
        if any(sign in str(path) for sign in "*?"):
            raise InputError(f"{path}: no image or video matches this pattern")
        raise InputError(f"{path}: no such file or folder")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: not a file or folder; a camera goes by its number, such as 0")
    return [*find_footage(path)]


def _matching(pattern: Path) -> list[Source]:
    """The images and videos that a pattern such as `dive/**/*.jpg` names, sorted."""
    paths = map(Path, sorted(glob.glob(str(pattern), recursive=True)))
    return [
        path for path in paths if (is_image(path.name) or is_video(path.name)) and path.is_file()
    ]


def is_image_file(source: Source) -> bool:
    return isinstance(source, Path) and not is_video(source.name)


def prepare(
    sources: Iterable[Source], options: DetectOptions, pads_ahead: bool = False
) -> Iterator[Prepared | InputError]:
    """Every image and frame, in order, with an error in the place of what could not be read."""
    read_file = partial(_prepare_file, options=options, pads=pads_ahead)
    # An iterator is not read ahead: its next item may be slow to come, or reuse the last's memory.
    for group in [sources] if isinstance(sources, Sequence) else ([s] for s in sources):
        items = [item for source in group for item in expand(source)]
        for are_files, run in itertools.groupby(items, is_image_file):
            if are_files:
                yield from ahead(read_file, cast(Iterable[Path], run), DECODING_THREADS)
            else:
                for source in run:
                    yield from _prepare_other(source, options)


def prepare_or_raise(sources: Iterable[Source], options: DetectOptions) -> Iterator[Input]:
    for item in prepare(sources, options):
        if isinstance(item, InputError):
            raise item
        yield item.input


def prepare_one(image: Source, options: DetectOptions) -> Input:
    first, *others = expand(image)
    is_one = not others and (is_in_memory(first) or is_image_file(first))
    inputs = list(prepare_or_raise([first], options)) if is_one else []
    if len(inputs) != 1:
        raise InputError("expected one image, as a file or in memory")
    return inputs[0]


def _prepare_other(source: Source, options: DetectOptions) -> Iterator[Prepared | InputError]:
    def as_input(pixels: np.ndarray) -> Input:
        return Input(pixels, (pixels.shape[1], pixels.shape[0]), options.size)

    if is_in_memory(source):
        for pixels in as_rgb_images(source, options.bgr):
            yield Prepared(None, None, as_input(pixels))
        return
    try:
        for pixels, frame in _frames(source, options.stride):
            yield Prepared(source if isinstance(source, Path) else None, frame, as_input(pixels))
    except InputError as error:
        yield error


def _frames(source: Path | str | int, stride: int) -> Iterator[tuple[np.ndarray, Frame]]:
    # Imported here, so that predicting on photos does not wait for PyAV.
    from uwdetect.video.camera import read_camera
    from uwdetect.video.reading import read_video

    if isinstance(source, Path):
        yield from read_video(source, stride)
        return
    wanted = 0  # a camera drops frames by itself, and those count towards the stride
    for pixels, frame in read_camera(source if isinstance(source, int) else parse_address(source)):
        if frame.index >= wanted:
            wanted = frame.index + stride
            yield pixels, frame


def _prepare_file(path: Path, options: DetectOptions, pads: bool) -> Prepared | InputError:
    try:
        image = Input(
            *read_reduced(path, WHOLE_SIZE if options.tile else options.size), options.size
        )
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"{path}: {error.strerror}")
    if pads:
        image.padded()
    return Prepared(path, None, image)
