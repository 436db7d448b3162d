"""The images that a run trains and validates on, and whether they are those that it began with."""

import hashlib
from dataclasses import dataclass

from uwdetect.common.files import StrPath
from uwdetect.data.dataset import Dataset, load_split, open_splits
from uwdetect.data.readers.first_splits import is_read_differently
from uwdetect.data.unseen import without
from uwdetect.errors import InputError
from uwdetect.networks.provenance import FIRST_SPLIT_RULE, Provenance
from uwdetect.training.state import State


@dataclass(frozen=True)
class RunData:
    train: Dataset
    val: Dataset
    has_test: bool

    @classmethod
    def load(cls, path: StrPath, split_rule: int) -> "RunData":
        splits = open_splits(path)
        train, val = (load_split(splits, split, split_rule) for split in ("train", "val"))
        return cls(train, val, split_rule != FIRST_SPLIT_RULE and "test" in splits.names)

    def joined_to(self, state: State) -> "RunData":
        """The data with the network's classes, and with no image in both splits.

        A new state takes note of the data. A stored one refuses data that has changed.
        """
        names, before = state.network.names, state.network.provenance
        train, val = self.train.relabelled(names), self.val.relabelled(names)
        counts, fingerprints = train.counts() + val.counts(), _fingerprints(train, val)
        if state.counts:
            _check_counts(state, counts, is_read_differently({*train.repairs, *val.repairs}))
        if changed := [key for key, old in state.fingerprints.items() if fingerprints[key] != old]:
            raise InputError(
                f"{state.data}: has changed; its {' and '.join(changed)} are not those that the "
                "run began with. Restore them, or fine-tune from the run's last checkpoint"
            )
        state.counts, state.fingerprints = counts, fingerprints

        if before.split_rule != FIRST_SPLIT_RULE:
            val = without(val, "val", before.trained_on, "the model was trained on them")
            train, val = _without_copies(train, val)
        provenance = Provenance(
            before.split_rule,
            before.trained_on.union(train.digests),
            before.validated_on.union(val.digests),
        )
        state.network.provenance = state.average.provenance = provenance
        return RunData(train, val, self.has_test)


def _without_copies(train: Dataset, val: Dataset) -> tuple[Dataset, Dataset]:
    """Files that are in both splits leave train, unless that would leave it without a box."""
    held = frozenset(val.digests)
    if train.where([digest not in held for digest in train.digests]).has_boxes_to_score():
        return without(train, "train", held, "val has copies of them"), val
    reason = "train has copies of them (without a val split, one is made from train)"
    return train, without(val, "val", frozenset(train.digests), reason)


def _check_counts(state: State, counts: list[int], has_new_boxes: bool) -> None:
    # Only version 0.1.0 stored no fingerprints, and it overlooked some boxes that are now read.
    compared = slice(None, None, 2 if has_new_boxes and not state.fingerprints else 1)
    if counts[compared] != state.counts[compared]:
        raise InputError(
            f"{state.data}: has changed; its splits' images and boxes number {counts}, but the "
            f"run began with {state.counts}"
        )


def _fingerprints(train: Dataset, val: Dataset) -> dict[str, str]:
    fingerprints = {}
    for split, data in (("train", train), ("val", val)):
        labels = hashlib.sha256()
        for sample in data:
            # In whole ten-thousandths, which every computer and NumPy version prints alike.
            boxes = (sample.fractions * 1e4).round().astype(int).tolist()
            crowds = [(label, [round(x * 1e4) for x in box]) for label, box in sample.crowds]
            labels.update(repr((sample.labels.tolist(), boxes, crowds, sample.difficult)).encode())
        fingerprints[f"{split} images"] = hashlib.sha256("".join(data.digests).encode()).hexdigest()
        fingerprints[f"{split} labels"] = labels.hexdigest()
    return fingerprints
