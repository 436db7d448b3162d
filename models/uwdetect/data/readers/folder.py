"""The splits of a data set that has no data.yaml to list them."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from uwdetect.data.readers.classes import is_class_list, read_class_lists
from uwdetect.data.readers.coco import is_coco, read_coco
from uwdetect.data.readers.naming import (
    HELD_BACK,
    IMAGES,
    LABELS,
    SPLIT,
    SPLIT_OF,
    name_key,
)
from uwdetect.data.readers.pairing import Pairing, is_annotation
from uwdetect.data.readers.records import Entry, Groups, Layout, Names, Part, Reader, Subset
from uwdetect.data.readers.split_lists import find_split_lists, listed_splits, listed_subsets
from uwdetect.data.readers.tree import Tree
from uwdetect.errors import InputError

Splits = dict[str, Reader]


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
        raise _without_labels(tree)
    folders = {entry.file.parent for entry in entries if entry.file}
    folders |= {at for at in tree.folders if any(map(LABELS.fullmatch, at.relative_to(root).parts))}
    entries += pairing.orphans(entries, folders)

    groups = _by_folder(entries, tree)
    lists = find_split_lists(entries, tree) if sum(map(bool, groups.values())) < 2 else []
    by_lists = listed_splits(entries, lists)
    groups = by_lists or groups
    if by_lists:
        others = listed_subsets(entries, lists, tree)
    else:
        others = _folder_subsets(entries, groups, tree)
    if wanted and wanted not in SPLIT_OF:
        groups[wanted] = [e for e in entries if wanted in e.path.parts[len(root.parts) : -1]]
    used = {entry.path for group in (*groups.values(), *others.values()) for entry in group}
    paths = [*tree.images, *(entry.path for entry in entries if not entry.image)]
    splits: Splits = {split: partial(Part, group) for split, group in groups.items() if group}
    subsets = [_subset(name, partial(Part, group)) for name, group in others.items()]
    strays = [path for path in paths if path not in used]
    return Layout(root, splits, names, strays=strays, subsets=subsets)


def _subset(name: str, read: Reader) -> Subset:
    return Subset(name, read, may_train=not HELD_BACK.search(name))


def _without_labels(tree: Tree) -> InputError:
    found = f"{tree.root}: found {len(tree.images)} images"
    files = tree.files(partial(is_annotation, suffix=(".xml", ".txt")))
    if not (files and tree.images):
        return InputError(
            f"{found} but no data.yaml, and no YOLO (labels/*.txt), Pascal VOC (Annotations/*.xml) "
            "or COCO (*.json) annotations for them"
        )
    images = {name_key(image.stem): image for image in tree.images}
    if file := next((file for file in files if name_key(file.stem) in images), None):
        return InputError(
            f"{found}, but their label files are not in a place for those: put {file} beside "
            f"{images[name_key(file.stem)]}, or in a folder called labels beside that one's folder"
        )
    return InputError(
        f"{found} and {len(files)} label files, but no label file has an image's name: compare "
        f"{files[0].relative_to(tree.root)} with {tree.images[0].relative_to(tree.root)}"
    )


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
    others += [other for other in file.parent.glob("instances_*.json") if not tree.split(other)]
    return replace(_coco_layout(file, tree, [file, *others]), validates_on_test=split == "test")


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
    # Beside files with a split, one without is a subset of CVAT's, or the whole that was cut up.
    named = [file for file in chosen if tree.split(file)] or chosen
    others = [file for file in chosen if file not in named and file.name.startswith("instances_")]
    groups = defaultdict(list)
    for file in named:
        groups[tree.split(file) or "train"].append(file)

    def reader(group: list[Path]) -> Reader:
        return cache(partial(read_coco, group, tree.root, tree.images))

    splits = {split: reader(group) for split, group in groups.items()}
    subsets = [_subset(file.stem.removeprefix("instances_"), reader([file])) for file in others]
    strays = [file for file in files if file not in named + others]
    return Layout(source, splits, strays=strays, subsets=subsets)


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


def _by_folder(entries: list[Entry], tree: Tree) -> Groups:
    split_at = cache(lambda at: tree.split(at) if at.is_relative_to(tree.root) else None)
    groups = defaultdict(list)
    for entry in entries:
        groups[split_at(entry.path.parent)].append(entry)
    # The folders that name no split are the training images, unless another folder says so.
    rest = SPLIT_OF.get(tree.root.name.lower(), "train") if len(groups) == 1 else "train"
    return {rest: groups.pop(None, [])} | {split: group for split, group in groups.items() if split}


def _folder_subsets(entries: list[Entry], groups: Groups, tree: Tree) -> Groups:
    """The folders that stand where a split's does, as `images/dive` does beside `images/train`."""
    taken = {entry.path.parent for group in groups.values() for entry in group}
    homes = {
        at.parent
        for folder in taken
        for at in (folder, *folder.parents)
        if at.is_relative_to(tree.root) and at != tree.root and SPLIT.search(at.name)
    }
    subsets = defaultdict(list)
    for entry in (entry for entry in entries if entry.path.parent not in taken):
        if name := next((at.name for at in entry.path.parents if at.parent in homes), None):
            subsets[name].append(entry)
    return {
        name: group for name, group in subsets.items() if any(e.image and e.file for e in group)
    }
