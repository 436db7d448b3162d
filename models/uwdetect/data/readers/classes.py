"""Class names, and the numbers that boxes get."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from uwdetect.data.readers.naming import class_key
from uwdetect.data.readers.records import Box, Layout, Names, Part
from uwdetect.data.readers.text import read_lines
from uwdetect.errors import InputError

MAX_CLASSES = 10_000


def is_class_list(name: str) -> bool:
    return name.lower().endswith(("classes.txt", ".names", ".labels"))


def read_class_lists(files: list[Path]) -> Names | None:
    """The names in `classes.txt` or the like, of which labelImg leaves one in each folder."""
    lists = {checked([line for _, line in read_lines(file)], file): file for file in files}
    if len(lists) > 1:
        first, second, *_ = lists.values()
        raise InputError(f"{first} and {second} list different classes; give 'names' in data.yaml")
    return next(iter(lists), None)


def checked(names: Sequence[str], path: Path) -> Names:
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(f"{path}: expected 1 to {MAX_CLASSES} class names, got {len(names)}")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: {count} classes are called {name!r}")
    return tuple(names)


def match(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Each name's place in `names`, whatever its case and whether it has spaces, `_` or `-`."""
    exact = {name: number for number, name in enumerate(names)}
    loose = {class_key(name): number for name, number in reversed(exact.items())}
    return [exact.get(name, loose.get(class_key(name))) for name in wanted]


class Classes:
    """The classes of a split, after data.yaml's `rename` and `ignore`."""

    def __init__(self, layout: Layout, part: Part) -> None:
        self.written = layout.names or part.names or _gather(layout)
        for key, given in (("rename", layout.rename), ("ignore", layout.ignore)):
            for name, number in zip(given, match(given, self.written), strict=True):
                if number is None and not layout.names:
                    raise InputError(f"{layout.source}: '{key}' has {name!r}, which is no class")
        self._rename = {class_key(old): new for old, new in layout.rename.items()}
        self._ignore = set(map(class_key, layout.ignore))
        kept = [self._renamed(name) for name in self.written if class_key(name) not in self._ignore]
        self.names = tuple(dict.fromkeys(kept))
        self._numbers: dict[str | int, int | None] = {}

    def number(self, box: Box) -> int | None:
        """The index into `names`, or None for a class to ignore."""
        if box.label not in self._numbers:
            self._numbers[box.label] = self._look_up(box)
        return self._numbers[box.label]

    def _renamed(self, name: str) -> str:
        return self._rename.get(class_key(name), name)

    def _look_up(self, box: Box) -> int | None:
        name = box.label
        if isinstance(name, int):
            if name >= len(self.written):
                last = (len(self.written) or MAX_CLASSES) - 1
                raise InputError(
                    f"{box.where}: class {name} is not a whole number from 0 to {last}"
                )
            name = self.written[name]
        if class_key(name) in self._ignore:
            return None
        (number,) = match([self._renamed(name)], self.names)
        if number is None:
            raise InputError(
                f"{box.where}: {name!r} is not one of the set's classes; "
                "list it under 'names', 'rename' or 'ignore' in data.yaml"
            )
        return number


def _gather(layout: Layout) -> Names:
    """The classes that the boxes of any split have, so that all splits number them alike."""
    labels: Counter[str | int] = Counter()
    for read in [*layout.splits.values(), *(subset.read for subset in layout.subsets)]:
        # A bad file is reported when its own split is read.
        with suppress(InputError, OSError):
            for entry in read().entries:
                with suppress(InputError, OSError):
                    labels.update(box.label for box in entry.annotation.boxes)
    numbers = [label for label in labels if isinstance(label, int) and label < MAX_CLASSES]
    spellings: dict[str, str] = {}
    for label, _ in labels.most_common():
        if isinstance(label, str):
            spellings.setdefault(class_key(label), label)
    if numbers and spellings:
        raise InputError(
            f"{layout.source}: has both YOLO and Pascal VOC files; "
            "name YOLO's classes in data.yaml or classes.txt"
        )
    names = [*map(str, range(max(numbers, default=-1) + 1)), *sorted(spellings.values())]
    return checked(names, layout.source) if names else ()
