"""A labelled split of a data set."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import overload

import numpy as np

from uwdetect.data.readers.boxes import upright_boxes
from uwdetect.data.readers.classes import Classes, match
from uwdetect.data.readers.records import Entry, Findings, Layout, Part
from uwdetect.data.readers.splits import find_layout, read_split
from uwdetect.errors import InputError
from uwdetect.files import StrPath
from uwdetect.images import read_header
from uwdetect.terminal import stderr


@dataclass(frozen=True, eq=False)
class Sample:
    path: Path
    fractions: np.ndarray  # [K, 4] xyxy, in fractions of the upright image
    labels: np.ndarray  # [K] indices into the data set's names
    # COCO's crowd regions, each a label and its xyxy fractions. Evaluation forgives boxes on them.
    crowds: list[tuple[int, Sequence[float]]] = field(default_factory=list)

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
    source = Path(path).expanduser()
    layout = find_layout(Path(os.path.abspath(source)), split)
    findings = Findings()
    part = read_split(layout, split)
    data = read_samples(layout, part, Classes(layout, part), findings)
    check_usable(data, split, findings)
    if findings.problems:
        more = len(findings.problems) - 1
        hint = f" (`uwdetect check` lists {more} more)" if more else ""
        raise InputError(findings.problems[0] + hint)
    return replace(data, source=source)


def read_samples(layout: Layout, part: Part, classes: Classes, findings: Findings) -> Dataset:
    """The samples that can be read; `findings` gets the rest."""
    for what, where in part.notes:
        findings.note(what, where)
    findings.note("files left out, as they are in no labelled split", *layout.strays)
    samples = []
    for entry in part.entries:
        if entry.image is None:
            findings.note("annotation files left out, as they have no image", entry.file)
            continue
        if entry.file is None:
            findings.note("images without a label file, taken as empty", entry.image)
        with findings.collecting():
            samples.append(_sample(entry, classes, findings))
    repairs = {what: len(places) for what, places in findings.notes.items()}
    return Dataset(layout.source, classes.names, samples, repairs)


def check_usable(data: Dataset, split: str, findings: Findings) -> None:
    """Records a split without a box as a problem, unless another problem explains it."""
    if findings.problems or any(len(sample.labels) for sample in data):
        return
    if data:
        cause = f"no boxes; expected label files such as labels/{data[0].path.stem}.txt or .xml"
    else:
        cause = "no images"
    findings.problems.append(f"{data.source}: the {split!r} split has {cause}")


def _sample(entry: Entry, classes: Classes, findings: Findings) -> Sample:
    annotation = entry.annotation
    if not entry.path.is_file():
        raise InputError(f"{entry.path}: no such image, though {entry.file or 'the set'} lists it")
    corners, labels = [], []
    crowds: list[tuple[int, Sequence[float]]] = []
    for box in upright_boxes(annotation, entry.path, findings):
        label = classes.number(box)
        if label is None:
            findings.note("boxes of ignored classes", box.where)
        elif box.crowd:
            crowds.append((label, box.corners))
        else:
            corners.append(box.corners)
            labels.append(label)
    fractions = np.array(corners, np.float32).reshape(-1, 4)
    return Sample(entry.path, fractions, np.array(labels, np.int64), crowds)


def load_split(data: StrPath, split: str) -> Dataset:
    """`load_dataset`, with a line on what it found and repaired."""
    samples = load_dataset(data, split)
    repairs = "".join(f"; {what}: {count}" for what, count in samples.repairs.items())
    images, boxes = samples.counts()
    stderr.print(f"{split}: {images} images, {boxes} boxes{repairs}")
    return samples
