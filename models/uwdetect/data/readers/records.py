"""What the readers of every format hand on."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from uwdetect.errors import InputError

Names = tuple[str, ...]
Corners = tuple[float, float, float, float]  # left, top, right, bottom


class Box(NamedTuple):
    label: str | int  # a name, or YOLO's number
    corners: Corners
    where: str  # the file, and the line or id
    crowd: bool = False
    remark: str = ""  # what to count this box as, if it is not a plain one
    difficult: bool = False
    rotation: float = 0.0  # in degrees about its centre, as CVAT writes it


class Annotation(NamedTuple):
    """One image's boxes, as written."""

    boxes: list[Box]
    pixels: bool  # or fractions of the image
    size: tuple[float, float] | None = None  # the image's width and height, if stated


@dataclass(eq=False)
class Entry:
    """An image, or an annotation, or both."""

    image: Path | None
    file: Path | None
    parse: Callable[[], Annotation] = lambda: Annotation([], False)

    @property
    def path(self) -> Path:
        path = self.image or self.file
        assert path is not None
        return path

    @cached_property
    def annotation(self) -> Annotation:
        return self.parse()


Groups = dict[str, list[Entry]]  # by the name of a split or subset


class Findings:
    """Problems, which stop loading, and notes on what loading changed or assumed."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.notes: defaultdict[str, list[str]] = defaultdict(list)  # what happened, and where

    def note(self, what: str, *places: object) -> None:
        if places:
            self.notes[what] += map(str, places)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Records a bad file and goes on, so that one pass finds them all."""
        try:
            yield
        except (InputError, OSError) as error:
            self.problems.append(str(error))


class Part(NamedTuple):
    """One split."""

    entries: list[Entry]
    names: Names | None = None  # COCO's categories
    notes: tuple[tuple[str, object], ...] = ()  # what happened, and where

    def noted(self, what: str) -> "Part":
        """With a note on each of its images."""
        notes = tuple((what, entry.image) for entry in self.entries if entry.image)
        return self._replace(notes=notes + self.notes)


Reader = Callable[[], Part]


class Subset(NamedTuple):
    """Labelled images beside a set's splits, whose folder or file names none of those."""

    name: str
    read: Reader
    may_train: bool = True


def join(parts: list[Part]) -> Part:
    """One part, in which an image that several have comes once."""
    entries = {entry.path: entry for part in parts for entry in part.entries}
    names = tuple(dict.fromkeys(name for part in parts for name in part.names or ()))
    notes = tuple(note for part in parts for note in part.notes)
    return Part(list(entries.values()), names or None, notes)


@dataclass
class Layout:
    """A data set's splits, each read only when it is called, and what it says of its classes."""

    source: Path
    splits: dict[str, Reader]
    names: Names | None = None
    rename: dict[str, str] = field(default_factory=dict)
    ignore: Names = ()
    strays: list[Path] = field(default_factory=list)  # images and annotations that are in no split
    subsets: list[Subset] = field(default_factory=list)
    validates_on_test: bool = False  # the user gave a test file as the set
