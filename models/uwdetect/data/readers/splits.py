"""Finding a data set's splits, and making those that it lacks."""

import hashlib
from pathlib import Path

from uwdetect.data.readers.data_yaml import find_yaml, from_yaml
from uwdetect.data.readers.folder import from_folder, from_json
from uwdetect.data.readers.naming import SPLIT_OF, fold
from uwdetect.data.readers.records import Entry, Layout, Part, join
from uwdetect.errors import InputError

VAL_FRACTION = 0.2
SEED = b"uwdetect"  # changing it would move trained-on images into users' val splits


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


def read_split(layout: Layout, split: str) -> Part:
    split, splits = SPLIT_OF.get(split.lower(), split), layout.splits
    if split == "all":
        return join([read() for read in splits.values()])
    if is_unsplit(layout) and split in ("train", "val"):
        return _seeded(splits["train"](), split, layout.source)
    if split == "val" and "val" not in splits and "test" in splits:
        return _noted(splits["test"](), "images of the test split, as the set has no val split")
    if split not in splits:
        raise InputError(f"{layout.source}: no {split!r} split; it has {', '.join(splits)}")
    return splits[split]()


def is_unsplit(layout: Layout) -> bool:
    return "train" in layout.splits and not {"val", "test"} & layout.splits.keys()


def _seeded(whole: Part, split: str, source: Path) -> Part:
    """Holds out images by a hash of their names, the same on any computer and in any order."""
    labelled = {_origin(entry) for entry in whole.entries if entry.image and entry.file}
    others = {_origin(entry) for entry in whole.entries if entry.image} - labelled
    if len(labelled) < 2:
        if split == "val" and labelled:
            raise InputError(f"{source}: no 'val' split, and too few labelled images to make one")
        return whole
    held = set(sorted(labelled)[: max(1, round(VAL_FRACTION * len(labelled)))])
    held |= set(sorted(others)[: round(VAL_FRACTION * len(others))])
    entries = [entry for entry in whole.entries if (_origin(entry) in held) == (split == "val")]
    what = "images chosen by a seeded split, as the set has none"
    return _noted(whole._replace(entries=entries), what)


def _origin(entry: Entry) -> bytes:
    """The same for Roboflow's augmented copies of one image, which must stay together."""
    stem = fold(entry.path.stem).partition(".rf.")[0]
    return hashlib.sha256(SEED + stem.encode(errors="surrogateescape")).digest()


def _noted(part: Part, what: str) -> Part:
    notes = tuple((what, entry.image) for entry in part.entries if entry.image)
    return part._replace(notes=notes + part.notes)
