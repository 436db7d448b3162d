"""Which YOLO or Pascal VOC file belongs to which image."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from uwdetect.data.readers.classes import is_class_list
from uwdetect.data.readers.naming import IMAGES, LABELS, SPLIT_OF, fold, name_key
from uwdetect.data.readers.records import Entry
from uwdetect.data.readers.voc import read_voc
from uwdetect.data.readers.yolo import read_yolo
from uwdetect.media.listing import is_image, walk


class Pairing:
    """Lists each folder once, however many images it has."""

    def __init__(self, named: bool, keypoints: bool = False) -> None:
        # Where a set has both formats, YOLO's numbers serve only if the classes have names.
        self.suffixes = (".txt", ".xml") if named else (".xml", ".txt")
        self.keypoints = keypoints
        self._names, self._folders = cache(_names), cache(_folders)

    def pair(self, images: list[Path]) -> list[Entry]:
        """An entry per image, with its annotation if it has one."""
        by_folder = defaultdict(list)
        for image in images:
            by_folder[image.parent].append(image.name)
        files: dict[tuple[Path, str], Path] = {}
        for (folder, names), suffix in itertools.product(by_folder.items(), self.suffixes[::-1]):
            for place in self._places(folder):
                if found := self._match(names, place, suffix):
                    files |= {(folder, name): place / file for name, file in found.items()}
                    break
        return [self.entry(image, files.get((image.parent, image.name))) for image in images]

    def orphans(self, entries: list[Entry], folders: Iterable[Path]) -> list[Entry]:
        """The annotations in `folders` that are of the entries' format, but have no image."""
        used = {(entry.file.parent, fold(entry.file.stem)) for entry in entries if entry.file}
        suffixes: tuple[str, ...] = tuple(
            {entry.file.suffix.lower() for entry in entries if entry.file}
        )
        suffixes = suffixes or self.suffixes
        return [
            self.entry(None, folder / name)
            for folder in sorted(set(folders))
            for name in self._files(folder)
            if is_annotation(name, suffixes) and (folder, fold(name[:-4])) not in used
        ]

    def mirrors(self, images: Path) -> Iterator[Path]:
        """The folders that may hold annotations for `images` and its subfolders, and no others."""
        for place in self._places(images):
            if len(place.parts) >= len(images.parts) and place.is_dir():
                yield from (folder for folder, _ in walk(place))

    def entry(self, image: Path | None, file: Path | None) -> Entry:
        if file is None:
            return Entry(image, None)
        if file.suffix.lower() == ".xml":
            return Entry(image, file, partial(read_voc, file))
        return Entry(image, file, partial(read_yolo, file, self.keypoints))

    def _match(self, images: list[str], place: Path, suffix: str) -> dict[str, str]:
        exact = {name[:-4]: name for name in self._files(place) if name.lower().endswith(suffix)}
        if not exact:
            return {}
        stems = {image: os.path.splitext(image)[0] for image in images}
        # On Linux, A.txt is not a.jpg's if there is an A.jpg.
        taken = {exact.get(stem) for stem in stems.values()}
        loose = {name_key(stem): name for stem, name in exact.items() if name not in taken}
        return {
            image: name
            for image, stem in stems.items()
            if (name := exact.get(stem) or exact.get(image) or loose.get(name_key(stem)))
        }

    def _places(self, folder: Path) -> Iterator[Path]:
        """Where the annotations of the images in `folder` may be, likeliest first."""
        for level in (folder, *folder.parents):
            if IMAGES.search(level.name):  # images/train has labels/train, or just labels
                role = fold(IMAGES.sub("", level.name))
                for twin in self._folders(level.parent, LABELS):
                    if fold(LABELS.sub("", twin.name)) == role:
                        yield from (twin / folder.relative_to(level), twin)
        yield folder
        yield from self._folders(folder, LABELS)
        # Beside JPEGImages, a folder of masks or previews has the same file names.
        if not any(IMAGES.fullmatch(at.name) for at in self._folders(folder.parent, IMAGES)):
            for twin in self._folders(folder.parent, LABELS):
                yield twin / folder.name
                if LABELS.fullmatch(twin.name):
                    yield twin
        # Above the images, unless the annotations there have their own images beside them.
        for level in (folder, folder.parent):
            is_named = IMAGES.search(level.name)
            is_alone = level == folder and not self._folders(level.parent, IMAGES)
            if (is_named or is_alone) and not any(map(is_image, self._names(level.parent))):
                yield level.parent

    def _files(self, folder: Path) -> list[str]:
        return [name for name in self._names(folder) if not is_image(name)]


def is_annotation(name: str, suffix: str | tuple[str, ...]) -> bool:
    """Tells annotations from the lists and notes that lie among them."""
    name = name.lower()
    listing = (
        is_class_list(name) or name[:-4] in (*SPLIT_OF, "default") or name.startswith("readme")
    )
    return name.endswith(suffix) and not listing


def _names(folder: Path) -> list[str]:
    is_listable = folder.is_dir() and os.access(folder, os.R_OK)
    return next(walk(folder, recursive=False))[1] if is_listable else []


def _folders(parent: Path, kind: re.Pattern[str]) -> list[Path]:
    if not os.access(parent, os.R_OK):  # above the data set
        return []
    with os.scandir(parent) as listing:
        names = [item.name for item in listing if item.is_dir() and kind.search(item.name)]
    return [parent / name for name in sorted(names, key=lambda name: (name != "labels", name))]
