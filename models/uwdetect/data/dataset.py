"""A labelled split of a data set."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import overload

import numpy as np

from uwdetect.common.files import StrPath
from uwdetect.common.terminal import stderr
from uwdetect.data.readers.boxes import upright_boxes
from uwdetect.data.readers.classes import Classes, match
from uwdetect.data.readers.first_splits import read_first_split
from uwdetect.data.readers.records import Corners, Entry, Findings, Layout, Part
from uwdetect.data.readers.splits import Splits, find_layout
from uwdetect.errors import InputError
from uwdetect.media.images import read_header
from uwdetect.networks.provenance import FIRST_SPLIT_RULE, SPLIT_RULE, file_digests

ORPHANS = "annotation files left out, as they have no image"


@dataclass(frozen=True, eq=False)
class Sample:
    path: Path
    fractions: np.ndarray  # [K, 4] xyxy, in fractions of the upright image
    labels: np.ndarray  # [K] indices into the data set's names
    # COCO's crowd regions, each a label and its xyxy fractions. Evaluation forgives boxes on them.
    crowds: list[tuple[int, Sequence[float]]] = field(default_factory=list)
    # The indices of boxes that Pascal VOC marks so. They are trained on, and forgiven like crowds.
    difficult: tuple[int, ...] = ()

    @cached_property
    def size(self) -> tuple[int, int]:
        """The upright image's width and height, which the first use reads."""
        return read_header(self.path).size

    @cached_property
    def boxes(self) -> np.ndarray:
        """`[K, 4]` xyxy in pixels of the upright image."""
        return self.fractions * np.array(self.size * 2, np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Sequence[Sample]):
    source: Path
    names: tuple[str, ...]
    samples: list[Sample]
    repairs: dict[str, int]  # what loading clipped, dropped or assumed, and how often

    def __len__(self) -> int:
        return len(self.samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        return self.samples[index]

    def counts(self) -> list[int]:
        """Of the images, and of the boxes."""
        return [len(self), sum(len(sample.labels) for sample in self)]

    def has_boxes_to_score(self) -> bool:
        return any(len(sample.labels) > len(sample.difficult) for sample in self)

    @cached_property
    def digests(self) -> list[str]:
        """Of the images' files, which the first use reads."""
        return file_digests([sample.path for sample in self])

    def where(self, kept: list[bool]) -> "Dataset":
        if all(kept):
            return self  # with its digests, which take long to read
        return replace(self, samples=list(itertools.compress(self.samples, kept)))

    def relabelled(self, names: tuple[str, ...]) -> "Dataset":
        """The same data with a model's class numbers; sets order the same classes differently."""
        found = match(self.names, names)
        used = {label for sample in self.samples for label in sample.labels.tolist()}
        if unknown := [self.names[label] for label in sorted(used) if found[label] is None]:
            raise InputError(
                f"{self.source}: the model has no class {', '.join(map(repr, unknown))}, only "
                f"{', '.join(map(repr, names))}; in a data.yaml, give 'names', "
                f"'rename: {{{unknown[0]}: NAME}}' or 'ignore: [{unknown[0]}]'"
            )
        numbers = np.array([-1 if number is None else number for number in found], np.int64)
        samples = [
            replace(
                sample,
                labels=numbers[sample.labels],
                crowds=[(int(numbers[i]), box) for i, box in sample.crowds if numbers[i] >= 0],
            )
            for sample in self.samples
        ]
        return replace(self, names=tuple(names), samples=samples)


def load_dataset(path: StrPath, split: str = "train") -> Dataset:
    """Reads a split of a YOLO, Pascal VOC or COCO set, from its folder, data.yaml or JSON file.

    The split "all" is every image of the set.
    """
    return _load(open_splits(path, split), split, SPLIT_RULE)


def open_splits(path: StrPath, wanted: str | None = None) -> Splits:
    """`wanted` may be a split with a name of the user's own."""
    return Splits(find_layout(Path(os.path.abspath(Path(path).expanduser())), wanted))


def load_split(splits: Splits, split: str, rule: int = SPLIT_RULE) -> Dataset:
    """Loads a split, and prints a line on what it found and repaired."""
    samples = _load(splits, split, rule)
    repairs = "".join(f"; {what}: {count}" for what, count in samples.repairs.items())
    images, boxes = samples.counts()
    stderr.print(f"{split}: {images} images, {boxes} boxes{repairs}")
    return samples


def _load(splits: Splits, split: str, rule: int) -> Dataset:
    layout, findings, part = splits.layout, Findings(), None
    if rule == FIRST_SPLIT_RULE and split in ("train", "val"):
        part = read_first_split(layout, split)
    part = part if part and part.entries else splits.read(split)
    data = read_samples(layout, part, Classes(layout, part), findings)
    check_usable(data, split, findings)
    if findings.problems:
        more = len(findings.problems) - 1
        hint = f" (`uwdetect check` lists {more} more)" if more else ""
        raise InputError(findings.problems[0] + hint)
    return data


def read_samples(layout: Layout, part: Part, classes: Classes, findings: Findings) -> Dataset:
    """The samples that can be read; `findings` gets the rest."""
    for what, where in part.notes:
        findings.note(what, where)
    findings.note("files left out, as they are in no labelled split", *layout.strays)
    samples = []
    for entry in part.entries:
        if entry.image is None:
            findings.note(ORPHANS, entry.file)
            continue
        if entry.file is None:
            findings.note("images without a label file, taken as empty", entry.image)
        with findings.collecting():
            samples.append(_sample(entry, classes, findings))
    repairs = {what: len(places) for what, places in findings.notes.items()}
    return Dataset(layout.source, classes.names, samples, repairs)


def check_usable(data: Dataset, split: str, findings: Findings) -> None:
    """Records a split without a box as a problem, unless another problem explains it."""
    has_boxes = any(len(sample.labels) for sample in data)
    if findings.problems or data.has_boxes_to_score() or (has_boxes and split in ("train", "all")):
        return
    if has_boxes:
        cause = "only boxes that are marked difficult, which are not scored"
    elif any(sample.crowds for sample in data):
        cause = "only crowd regions (iscrowd is 1), which are not targets"
    elif data and (orphans := findings.notes.get(ORPHANS)):
        names = f"compare {Path(orphans[0]).name} with {data[0].path.name}"
        cause = f"no boxes, for no label file has an image's name: {names}"
    elif data:
        cause = f"no boxes; expected label files such as labels/{data[0].path.stem}.txt or .xml"
    else:
        cause = "no images"
    findings.problems.append(f"{data.source}: the {split!r} split has {cause}")


def _sample(entry: Entry, classes: Classes, findings: Findings) -> Sample:
    annotation = entry.annotation
    if not entry.path.is_file():
        raise InputError(f"{entry.path}: no such image, though {entry.file or 'the set'} lists it")
    corners: list[Corners] = []
    labels, difficult = [], []
    crowds: list[tuple[int, Sequence[float]]] = []
    for box in upright_boxes(annotation, entry.path, findings):
        label = classes.number(box)
        if label is None:
            findings.note("boxes of ignored classes", box.where)
        elif box.crowd:
            crowds.append((label, box.corners))
        else:
            if box.difficult:
                difficult.append(len(corners))
            corners.append(box.corners)
            labels.append(label)
    fractions = np.array(corners, np.float32).reshape(-1, 4)
    return Sample(entry.path, fractions, np.array(labels, np.int64), crowds, tuple(difficult))
