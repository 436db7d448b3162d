"""The images that a model may be scored on."""

from uwdetect.common.files import StrPath
from uwdetect.common.terminal import stderr
from uwdetect.data.dataset import Dataset, load_split, open_splits
from uwdetect.data.readers.naming import SPLIT_OF
from uwdetect.errors import InputError
from uwdetect.networks.provenance import Provenance


def load_for_scoring(
    path: StrPath, split: str | None, provenance: Provenance
) -> tuple[str, Dataset]:
    """The split's name, and the split without the images that would flatter the model."""
    splits = open_splits(path, split)
    split = splits.for_scoring if split is None else SPLIT_OF.get(split.lower(), split)
    return split, _unseen(load_split(splits, split, provenance.split_rule), split, provenance)


def _unseen(data: Dataset, split: str, provenance: Provenance) -> Dataset:
    """The splits "train" and "all" stay whole."""
    if not provenance.trained_on:
        return data
    if split in ("train", "all"):
        if count := sum(digest in provenance.trained_on for digest in data.digests):
            stderr.print(f"{split}: the model was trained on {count} of these images")
        return data
    data = without(data, split, provenance.trained_on, "the model was trained on them")
    if split != "val":
        return without(data, split, provenance.validated_on, "they chose this checkpoint")
    if count := sum(digest in provenance.validated_on for digest in data.digests):
        stderr.print(f"val: {count} of these images chose this checkpoint, so its scores run high")
    return data


def without(data: Dataset, split: str, seen: frozenset[str], reason: str) -> Dataset:
    """Leaves out the images whose digests are in `seen`, and says so."""
    unseen = data.where([digest not in seen for digest in data.digests])
    if len(unseen) == len(data):
        return data
    if not unseen.has_boxes_to_score():
        raise InputError(
            f"{data.source}: no labelled image of the {split!r} split can be scored, as {reason}"
        )
    stderr.print(f"{split}: {len(data) - len(unseen)} images left out, as {reason}")
    return unseen
