"""The splits that version 0.1.0 made. Runs that it stored go on with them, and its checkpoints are
scored on them, since today's validation images may be ones that they trained on."""

from uwdetect.data.readers.boxes import ROTATED
from uwdetect.data.readers.coco import MASKS
from uwdetect.data.readers.holdout import name_hash, origin
from uwdetect.data.readers.naming import fold
from uwdetect.data.readers.records import Entry, Layout, Part

VAL_FRACTION = 0.2
NEWLY_MATCHED = "images whose label files version 0.1.0 did not find"


def read_first_split(layout: Layout, split: str) -> Part | None:
    """The split "train" or "val", if the set has it."""
    splits = layout.splits
    if "train" in splits and not {"val", "test"} & splits.keys():
        part = splits["train"]()
        held = _hold_out(part.entries)
        chosen = [entry for entry in part.entries if (origin(entry) in held) == (split == "val")]
        part = part._replace(entries=chosen).noted("images chosen as version 0.1.0 split the set")
    elif read := splits.get(split) or (splits.get("test") if split == "val" else None):
        part = read()
    else:
        return None
    notes = [(NEWLY_MATCHED, entry.path) for entry in part.entries if _is_newly_matched(entry)]
    return part._replace(notes=(*part.notes, *notes))


def is_read_differently(repairs: set[str]) -> bool:
    """Whether a set with these notes may have had another number of boxes in version 0.1.0."""
    return not repairs.isdisjoint((NEWLY_MATCHED, MASKS, ROTATED))


def _is_newly_matched(entry: Entry) -> bool:
    """Version 0.1.0 matched no percent-encoded name, and took such an image as empty."""
    if entry.image is None or entry.file is None or entry.file.suffix.lower() == ".json":
        return False
    return fold(entry.file.stem) not in (fold(entry.image.stem), fold(entry.image.name))


def _hold_out(entries: list[Entry]) -> set[str]:
    images = [entry for entry in entries if entry.image]
    labelled = {origin(e) for e in images if e.file and not _is_newly_matched(e)}
    others = set(map(origin, images)) - labelled
    if len(labelled) < 2:
        return set()
    held = sorted(labelled, key=name_hash)[: max(1, round(VAL_FRACTION * len(labelled)))]
    return {*held, *sorted(others, key=name_hash)[: round(VAL_FRACTION * len(others))]}
