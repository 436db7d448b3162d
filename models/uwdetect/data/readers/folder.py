"""The splits of a data set that has no data.yaml to list them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from uwdetect.data.readers.classes import is_class_list, read_class_lists
from uwdetect.data.readers.coco import is_coco, read_coco
from uwdetect.data.readers.naming import IMAGES, LABELS, SPLIT, SPLIT_OF, fold, split_of
from uwdetect.data.readers.pairing import Pairing, is_annotation
from uwdetect.data.readers.records import Entry, Layout, Names, Part
from uwdetect.data.readers.text import portable, read_lines
from uwdetect.errors import InputError
from uwdetect.listing import is_image, walk

Splits = dict[str, Callable[[], Part]]


class Tree:
    """The files under a folder, by kind."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.images: list[Path] = []
        self.folders: list[Path] = []
        self._others: list[tuple[Path, str]] = []
        for folder, names in walk(root):
            self.folders.append(folder)
            self.images += [folder / name for name in names if is_image(name)]
            self._others += [(folder, name) for name in names if not is_image(name)]

    def files(self, wanted: Callable[[str], bool]) -> list[Path]:
        return [folder / name for folder, name in self._others if wanted(name.lower())]

    def split(self, path: Path) -> str | None:
        return split_of(path.relative_to(self.root).parts)


def from_folder(
    root: Path, wanted: str | None = None, names: Names | None = None, keypoints: bool = False
) -> Layout:
    """`wanted` may be a split with a name of the user's own."""
    tree = Tree(root)
    names = names or read_class_lists(tree.files(is_class_list))
    pairing = Pairing(names is not None, keypoints)
    documents = [file for file in tree.files(lambda name: name.endswith(".json")) if is_coco(file)]
    entries = pairing.pair(tree.images) if names or not documents else []
    if documents and not any(entry.file and entry.file.suffix == ".txt" for entry in entries):
        return replace(_coco_layout(root, tree, documents), names=names)

    entries = _in_use(entries, tree) if tree.images else _without_images(tree, pairing)
    if not entries:
        raise InputError(
            f"{root}: found {len(tree.images)} images but no data.yaml, and no YOLO (labels/*.txt),"
            " Pascal VOC (Annotations/*.xml) or COCO (*.json) annotations for them"
        )
    folders = {entry.file.parent for entry in entries if entry.file}
    folders |= {at for at in tree.folders if any(map(LABELS.fullmatch, at.relative_to(root).parts))}
    entries += pairing.orphans(entries, folders)

    groups = _by_folder(entries, tree)
    if sum(map(bool, groups.values())) < 2:
        groups = _by_lists(entries, tree) or groups
    if wanted and wanted not in SPLIT_OF:
        groups[wanted] = [e for e in entries if wanted in e.path.parts[len(root.parts) : -1]]
    used = {entry.path for group in groups.values() for entry in group}
    paths = [*tree.images, *(entry.path for entry in entries if not entry.image)]
    splits: Splits = {split: partial(Part, group) for split, group in groups.items() if group}
    return Layout(root, splits, names, strays=[path for path in paths if path not in used])


def from_json(file: Path) -> Layout:
    """A COCO file, with those beside it whose names differ only in the split."""
    tree = Tree(_root_of(file))
    split = tree.split(file)
    if split is None:
        return _coco_layout(file, tree, [file])

    def pattern(path: Path) -> str:
        return SPLIT.sub("", str(path.relative_to(tree.root)))

    # Whoever names a test file means to validate on that file.
    replaced = (split, "val") if split == "test" else (split,)
    others = [
        other
        for other in tree.files(lambda name: name.endswith(".json"))
        if pattern(other) == pattern(file) and tree.split(other) not in replaced
    ]
    return _coco_layout(file, tree, [file, *others])


def read_json(file: Path) -> Part:
    tree = Tree(_root_of(file))
    return read_coco([file], tree.root, tree.images)


def _root_of(file: Path) -> Path:
    """The folder that holds a COCO file's images: above `annotations` or `train`, else its own."""
    for folder in list(file.parents)[:2]:
        if LABELS.fullmatch(folder.name):
            return folder.parent
    return file.parent.parent if SPLIT.fullmatch(file.parent.name) else file.parent


def _coco_layout(source: Path, tree: Tree, files: list[Path]) -> Layout:
    # COCO itself has captions and keypoints beside its boxes.
    chosen = [file for file in files if file.name.startswith("instances")] or files
    if any(tree.split(file) == "val" for file in chosen):  # which `trainval` would leak
        chosen = [file for file in chosen if "trainval" not in file.name.lower()]
    # A file without a split, beside those with one, is the whole that they were cut from.
    chosen = [file for file in chosen if tree.split(file)] or chosen
    groups = defaultdict(list)
    for file in chosen:
        groups[tree.split(file) or "train"].append(file)
    splits: Splits = {
        split: cache(partial(read_coco, group, tree.root, tree.images))
        for split, group in groups.items()
    }
    return Layout(source, splits, strays=[file for file in files if file not in chosen])


def _without_images(tree: Tree, pairing: Pairing) -> list[Entry]:
    """The annotations alone, which `uwdetect check` can still read."""
    xml, txt = (tree.files(partial(is_annotation, suffix=suffix)) for suffix in (".xml", ".txt"))
    return [pairing.entry(None, file) for file in xml or txt]


def _in_use(entries: list[Entry], tree: Tree) -> list[Entry]:
    """Leaves out folders of masks, previews, results and unlabelled test images."""
    folders = defaultdict(list)
    for entry in entries:
        folders[entry.path.parent].append(entry)
    pairs = {(entry.path.parent, entry.file.parent) for entry in entries if entry.file}
    labelled = {images for images, _ in pairs}
    labelled -= {labels for images, labels in pairs if labels != images}
    # A train or val folder whose labels are missing is an error, not one to do without.
    splits = {*map(tree.split, labelled), "train", "val"} if labelled else set()

    def background(folder: Path) -> bool:
        parts = folder.relative_to(tree.root).parts
        return any(map(IMAGES.fullmatch, parts)) and tree.split(folder) in splits

    kept = (group for at, group in folders.items() if at in labelled or background(at))
    return [entry for group in kept for entry in group]


def _by_folder(entries: list[Entry], tree: Tree) -> dict[str, list[Entry]]:
    split_at = cache(lambda at: tree.split(at) if at.is_relative_to(tree.root) else None)
    groups = defaultdict(list)
    for entry in entries:
        groups[split_at(entry.path.parent)].append(entry)
    # The folders that name no split are the training images, unless another folder says so.
    rest = SPLIT_OF.get(tree.root.name.lower(), "train") if len(groups) == 1 else "train"
    return {rest: groups.pop(None, [])} | {split: group for split, group in groups.items() if split}


def _by_lists(entries: list[Entry], tree: Tree) -> dict[str, list[Entry]]:
    """The splits of Pascal VOC's ImageSets/Main/train.txt, or of Darknet's train.txt."""
    lists = tree.files(lambda name: name.endswith(".txt") and name[:-4] in SPLIT_OF)
    labels = {entry.file for entry in entries} if lists else set()  # test.jpg has a test.txt
    lists = [file for file in lists if file not in labels]
    lists = [file for file in lists if file.parent.name == "Main"] or lists
    named = defaultdict(list)
    for entry in entries if lists else ():
        named[fold(entry.path.stem)].append(entry)
    groups: defaultdict[str, dict[Entry, None]] = defaultdict(dict)
    for file in lists:
        for number, line in read_lines(file):
            groups[file.stem.lower()][_listed(line, named, file, number)] = None
    # `trainval` holds `val` too.
    if (both := groups.pop("trainval", None)) and "train" not in groups:
        groups["train"] = {entry: None for entry in both if entry not in groups.get("val", ())}
    return {SPLIT_OF[spelling]: list(group) for spelling, group in groups.items()}


def _listed(line: str, named: dict[str, list[Entry]], file: Path, number: int) -> Entry:
    written = portable(line)
    found = named.get(fold(written.stem if is_image(line) else written.name), [])
    if len(found) > 1:
        found = [entry for entry in found if entry.path.parent.name == written.parent.name]
    if len(found) != 1:
        raise InputError(f"{file}, line {number}: expected one image called {line!r} in the set")
    return found[0]
