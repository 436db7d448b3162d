"""Finding a data set's splits, keeping them apart, and making those that it lacks."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from uwdetect.data.readers.data_yaml import find_yaml, from_yaml
from uwdetect.data.readers.folder import from_folder, from_json
from uwdetect.data.readers.holdout import hold_out
from uwdetect.data.readers.naming import DEFAULT_SUBSET, SPELLINGS, SPLIT_OF, fold
from uwdetect.data.readers.records import Entry, Layout, Part, Reader, join
from uwdetect.errors import InputError
from uwdetect.media.listing import real_paths

# Of two splits that share images, the larger gives them up; of equals, the second named here.
OVERLAPS = (("train", "val"), ("test", "val"), ("train", "test"))


def find_layout(path: Path, wanted: str | None = None) -> Layout:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        config = find_yaml(path)
        return from_yaml(config, wanted) if config else from_folder(path, wanted)
    if path.suffix.lower() in (".yaml", ".yml"):
        return from_yaml(path, wanted)
    if path.suffix.lower() == ".json":
        return from_json(path)
    raise InputError(f"{path}: expected a data set's folder, its data.yaml or a COCO .json file")


class Splits:
    """A set's splits, of which train, val and test share no image."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @property
    def names(self) -> list[str]:
        """Those of train, val and test that it has, with a val split that is made from train."""
        made = self._makes_val and any(entry.image for entry in _entries(self._read_train))
        return [split for split in SPELLINGS if split in self._files or (made and split == "val")]

    @property
    def for_scoring(self) -> str:
        """A set with labelled test images and no val split means those to be scored on."""
        if self._makes_val and "test" in self._files:
            with suppress(InputError, OSError):
                if any(entry.annotation.boxes for entry in self.read("test").entries):
                    return "test"
        return "val"

    def read(self, split: str) -> Part:
        split, layout = SPLIT_OF.get(split.lower(), split), self.layout
        if split == "all":
            readers = [*layout.splits.values(), *(subset.read for subset in layout.subsets)]
            return _without_links(join([read() for read in readers]))
        if split in ("train", "val") and self._makes_val:
            return self._divide(self._own("train"), split)
        if split == "val" and "val" not in self._files and "test" in self._files:
            return self._own("test").noted("images of the test split, as the set has no val split")
        if split in self._files:
            return self._own(split)
        if split in layout.splits and split not in SPELLINGS:
            return _without_links(layout.splits[split]())
        repeats = ", only images of another split" if split in layout.splits else ""
        others = ", ".join(self._files or layout.splits)
        raise InputError(f"{layout.source}: no {split!r} split{repeats}; it has {others}")

    @property
    def _makes_val(self) -> bool:
        has_val = "val" in self._files or self.layout.validates_on_test
        return "train" in self._files and not has_val

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        readers = {split: read for split, read in self.layout.splits.items() if split in SPELLINGS}
        return readers | {"train": self._read_train} if self.layout.subsets else readers

    @cached_property
    def _files(self) -> dict[str, set[str]]:
        """The real paths of the images that each split keeps. One that keeps none is absent."""
        files = {
            split: set(real_paths(entry.image for entry in _entries(read) if entry.image))
            for split, read in self._readers.items()
        }
        for first, second in OVERLAPS:
            if shared := files.get(first, set()) & files.get(second, set()):
                giver = first if len(files[first]) > len(files[second]) else second
                files[giver] -= shared
                if not files[giver]:
                    del files[giver]
        return files

    def _own(self, split: str) -> Part:
        return _without_links(self._readers[split](), self._files[split])

    def _read_train(self) -> Part:
        """With the subsets that name no split, unless one looks like the whole set once more."""
        splits = self.layout.splits
        parts = [splits["train"]()] if "train" in splits else []
        held = [splits[split] for split in ("val", "test") if split in splits]
        held_names = {fold(entry.path.name) for read in held for entry in _entries(read)}
        for subset in self.layout.subsets:
            part = subset.read()
            is_apart = held_names.isdisjoint(fold(entry.path.name) for entry in part.entries)
            # Frames of different videos share names, so those of CVAT's default subset may too.
            if DEFAULT_SUBSET.search(subset.name) or (subset.may_train and is_apart):
                parts.append(part.noted(f"images of {subset.name!r}, which names no split"))
            else:
                left_out = part.noted(f"images left out, as {subset.name!r} is not for training")
                parts.append(Part([], part.names, left_out.notes))
        return join(parts)

    def _divide(self, whole: Part, split: str) -> Part:
        held = hold_out(whole.entries)
        if not held:
            if split == "val" and any(entry.image and entry.file for entry in whole.entries):
                source = self.layout.source
                raise InputError(
                    f"{source}: no 'val' split, and too few labelled images to make one"
                )
            return whole
        chosen = [entry for entry in whole.entries if (entry in held) == (split == "val")]
        cause = "its val split repeats another" if "val" in self._readers else "it has no val split"
        part = Part(chosen, whole.names, whole.notes if split == "train" else ())
        return part.noted(f"images chosen by a seeded split, as {cause}")


def _entries(read: Reader) -> list[Entry]:
    with suppress(InputError, OSError):  # a bad file is reported when its own split is read
        return read().entries
    return []


def _without_links(part: Part, allowed: set[str] | None = None) -> Part:
    """Each image once, however many links lead to it, and only those whose real path is allowed."""
    images = [entry for entry in part.entries if entry.image]
    kept: dict[str, Entry] = {}
    dropped: dict[Entry, str] = {}
    for entry, real in zip(images, real_paths(entry.path for entry in images), strict=True):
        if allowed is not None and real not in allowed:
            dropped[entry] = "images left out, as they are in another split too"
        elif real in kept:
            # The name that has labels wins, and then the image's own.
            loser, kept[real] = sorted(
                (entry, kept[real]), key=lambda one: (bool(one.file), str(one.path) == real)
            )
            dropped[loser] = "images left out, as they are another under a second name"
        else:
            kept[real] = entry
    notes = tuple((what, entry.path) for entry, what in dropped.items())
    return Part([e for e in part.entries if e not in dropped], part.names, part.notes + notes)
