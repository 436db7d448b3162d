"""Splits that are given as text files, each with an image's name on every line."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from uwdetect.data.readers.naming import DEFAULT_SUBSET, SPLIT, SPLIT_OF, name_key
from uwdetect.data.readers.records import Entry, Groups
from uwdetect.data.readers.text import portable, read_lines
from uwdetect.data.readers.tree import Tree
from uwdetect.errors import InputError
from uwdetect.media.listing import is_image


def find_split_lists(entries: list[Entry], tree: Tree) -> list[Path]:
    """Pascal VOC's ImageSets/Main/train.txt, or Darknet's train.txt, and those of other splits."""
    lists = tree.files(lambda name: name.endswith(".txt") and name[:-4] in SPLIT_OF)
    labels = {entry.file for entry in entries} if lists else set()  # test.jpg has a test.txt
    lists = [file for file in lists if file not in labels]
    return [file for file in lists if file.parent.name == "Main"] or lists


def listed_splits(entries: list[Entry], lists: list[Path]) -> Groups:
    groups: defaultdict[str, dict[Entry, None]] = defaultdict(dict)
    for file, listed in _read_lists(entries, lists).items():
        groups[file.stem.lower()] |= dict.fromkeys(listed)
    # `trainval` holds `val` too.
    if (both := groups.pop("trainval", None)) and "train" not in groups:
        groups["train"] = {entry: None for entry in both if entry not in groups.get("val", ())}
    return {SPLIT_OF[spelling]: list(group) for spelling, group in groups.items() if group}


def listed_subsets(entries: list[Entry], lists: list[Path], tree: Tree) -> Groups:
    """CVAT writes a list for each subset. Pascal VOC's lists for each class name a split."""
    home, folder_names = lists[0].parent, {folder.name for folder in tree.folders}

    def is_subset(file: Path) -> bool:
        has_folder = not folder_names.isdisjoint((file.stem, f"obj_{file.stem}_data"))
        is_known = has_folder or home.name == "Main" or DEFAULT_SUBSET.fullmatch(file.stem)
        return file.parent == home and bool(is_known) and not SPLIT.search(file.stem)

    subsets = {}
    for file in filter(is_subset, tree.files(lambda name: name.endswith(".txt"))):
        with suppress(InputError):  # a note, and no list
            subsets[file.stem] = _read_lists(entries, [file])[file]
    return subsets


def _read_lists(entries: list[Entry], lists: list[Path]) -> dict[Path, list[Entry]]:
    named = defaultdict(list)
    for entry in entries if lists else ():
        named[name_key(entry.path.stem)].append(entry)
    return {
        file: [_listed(line, named, file, number) for number, line in read_lines(file)]
        for file in lists
    }


def _listed(line: str, named: dict[str, list[Entry]], file: Path, number: int) -> Entry:
    written = portable(line)
    found = named.get(name_key(written.stem if is_image(line) else written.name), [])
    if len(found) > 1:
        found = [entry for entry in found if entry.path.parent.name == written.parent.name]
    if len(found) != 1:
        raise InputError(f"{file}, line {number}: expected one image called {line!r} in the set")
    return found[0]
