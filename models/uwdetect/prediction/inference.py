"""From sources to results, through any runner."""

import itertools
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from uwdetect.errors import InputError, Notice
from uwdetect.media.resizing import fitted_size
from uwdetect.native.decoding import Found
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.result import Result
from uwdetect.prediction.sources import OnError, Prepared, Source, prepare
from uwdetect.prediction.tiles import Tile, merge, plan_tiles
from uwdetect.running.runner import Input, Runner

NOTABLE_SHRINKING = 4  # times, on each side


def detect(
    runner: Runner,
    names: tuple[str, ...],
    sources: Iterable[Source],
    options: DetectOptions,
    on_error: OnError = None,
) -> Iterator[Result]:
    """One result for each image, in order."""
    search = _Search(runner, options)
    prepared = prepare(sources, options, pads_ahead=runner.takes_padded and not options.tile)
    for (_, live), alike in itertools.groupby(prepared, _kind):
        limit = 1 if live or options.tile else search.batch
        while batch := list(itertools.islice(alike, limit)):
            for error in (item for item in batch if isinstance(item, InputError)):
                if on_error is None:
                    raise error
                on_error(error)
            images = [item for item in batch if isinstance(item, Prepared)]
            for item, found in zip(images, search.find(images), strict=True):
                if options.labels is not None:
                    found = found.where(np.isin(found.labels, options.labels))
                given = item.input
                yield Result(item.path, given.pixels, *found, given.original, item.frame, names)


def _kind(item: Prepared | InputError) -> tuple[tuple[int, ...], bool]:
    """What may share a batch. An error ends one, so that the results before it are not lost."""
    if isinstance(item, InputError):
        return (), False
    return _padded_shape(item.input), item.frame is not None and item.frame.stream.live


def _padded_shape(image: Input) -> tuple[int, int]:
    fitted = fitted_size(image.pixels, image.size)
    return fitted.padded_height, fitted.padded_width


class _Search:
    def __init__(self, runner: Runner, options: DetectOptions) -> None:
        self.runner, self.options = runner, options
        self.batch = options.batch or runner.batch
        self._noticed: set[str] = set()

    def find(self, items: list[Prepared]) -> list[Found]:
        if self.options.tile or not items:
            return [self._find_in_tiles(item) for item in items]
        found = self.runner.detect([item.input for item in items], self.options.thresholds)
        for item, each in zip(items, found, strict=True):
            self._notice_the_limit(item, each)
            self._notice_shrinking(item)
        return found

    def _find_in_tiles(self, item: Prepared) -> Found:
        tiles = plan_tiles(*item.input.original, self.options.tile or 0)
        inputs = (self._tile_input(item.input.pixels, tile) for tile in tiles)
        found: list[Found] = []
        for _, alike in itertools.groupby(inputs, _padded_shape):
            while batch := list(itertools.islice(alike, self.batch)):
                found += self.runner.detect(batch, self.options.thresholds)
        self._notice_the_limit(item, max(found, key=lambda each: len(each.scores)))
        return merge(tiles, found, self.options.conf)

    def _tile_input(self, pixels: np.ndarray, tile: Tile) -> Input:
        left, top, right, bottom = tile.bounds
        return Input(
            pixels[top:bottom, left:right], (right - left, bottom - top), self.options.size
        )

    def _notice_the_limit(self, item: Prepared, found: Found) -> None:
        most = self.options.max_detections
        if len(found.scores) == most:
            self._notice(
                "limit",
                item,
                f"reached the limit of {most} detections, so there may be more; raise "
                "max_detections (--max-detections)",
            )

    def _notice_shrinking(self, item: Prepared) -> None:
        (width, height), size = item.input.original, self.options.size
        if (times := max(width, height) / size) >= NOTABLE_SHRINKING:
            self._notice(
                "shrinking",
                item,
                f"{width}x{height} was shrunk {times:.1f} times, and small animals may be missed; "
                f"tile={size} (--tile {size}) searches it in parts",
            )

    def _notice(self, kind: str, item: Prepared, text: str) -> None:
        """Once for each kind, so that a video or a folder does not repeat it without end."""
        if self.options.gives_notices and kind not in self._noticed:
            self._noticed.add(kind)
            name = item.path or (item.frame.stream.name if item.frame else "an image")
            name = str(name).encode(errors="backslashreplace").decode()  # a file's may be any bytes
            warnings.warn(f"{name}: {text}. Others like it are not named.", Notice, stacklevel=5)
