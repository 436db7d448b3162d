"""A labelled split of a data set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import overload

import numpy as np

from uwdetect.errors import InputError
from uwdetect.files import StrPath
from uwdetect.images import extent, read_image
from uwdetect.labels import MAX_CLASSES, read_labels
from uwdetect.layout import find_split, label_path


@dataclass(frozen=True, eq=False)
class Sample:
    path: Path
    fractions: np.ndarray  # [K, 4] xyxy, in fractions of the upright image
    labels: np.ndarray  # [K] indices into the data set's names

    @cached_property
    def boxes(self) -> np.ndarray:
        """`[K, 4]` xyxy in pixels of the upright image, which the first use reads."""
        return self.fractions * extent(read_image(self.path))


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

    def relabelled(self, names: tuple[str, ...]) -> "Dataset":
        """The same data with a model's class numbers; sets order the same classes differently."""
        unknown = [name for name in self.names if name not in names]
        if unknown:
            raise InputError(
                f"{self.source}: the model has no class {', '.join(map(repr, unknown))}; name the "
                f"classes in data.yaml as the model does: {', '.join(map(repr, names))}"
            )
        numbers = np.array([names.index(name) for name in self.names])
        samples = [replace(sample, labels=numbers[sample.labels]) for sample in self.samples]
        return replace(self, names=names, samples=samples)


def load_dataset(path: StrPath, split: str = "train") -> Dataset:
    """Reads one split of a YOLO-format data set, given its folder or its data.yaml."""
    source = Path(path).expanduser()
    images, names = find_split(source.absolute(), split)
    repairs: Counter[str] = Counter()
    samples = []
    for image in images:
        file = label_path(image)
        if file.is_file():
            boxes, labels = read_labels(file, len(names) if names else MAX_CLASSES, repairs)
        else:
            boxes, labels = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)
            repairs["images without a label file, taken as empty"] += 1
        samples.append(Sample(image, boxes, labels))

    highest = max((sample.labels.max(initial=-1) for sample in samples), default=-1)
    if highest < 0:
        example = f"; expected label files such as {label_path(images[0])}" if images else ""
        raise InputError(f"{source}: the '{split}' split has no boxes{example}")
    names = names or tuple(str(number) for number in range(highest + 1))
    return Dataset(source, names, samples, dict(+repairs))
