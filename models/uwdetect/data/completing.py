"""A copy of a data set in which a trained model has added the boxes that its labels miss."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import yaml

from uwdetect.common.files import NameGiver, StrPath, new_folder, with_parents
from uwdetect.common.terminal import progress_bar, stderr
from uwdetect.data.dataset import Sample, load_split, open_splits
from uwdetect.errors import InputError
from uwdetect.media.boxes import areas, intersections
from uwdetect.prediction.annotations import yolo_text
from uwdetect.prediction.result import Result, in_words

KNOWN_SHARE = 0.5  # a detection that shares so much of the smaller box with a label is that one


def complete(
    data: StrPath,
    names: tuple[str, ...],
    detect: Callable[[list[Path]], Iterable[Result]],
    out: StrPath,
) -> Path:
    """Returns the new folder. Only the training split gets new boxes."""
    splits = open_splits(data)
    wanted = ["train", "val", *(["test"] if "test" in splits.names else [])]
    loaded = {split: load_split(splits, split).relabelled(names) for split in wanted}
    if any(s.crowds or s.difficult for split in wanted[1:] for s in loaded[split]):
        raise InputError(
            f"{data}: it is scored with crowd regions or difficult boxes, which the copy, "
            "in YOLO's format, could not hold"
        )
    train = loaded["train"]
    with progress_bar() as bar:
        results = bar.track(
            detect([sample.path for sample in train]), len(train), description="labelling"
        )
        completed = [
            _completed(sample, result) for sample, result in zip(train, results, strict=True)
        ]
    added = Counter(
        names[label]
        for new, old in zip(completed, train, strict=True)
        for label in new.labels[len(old.labels) :]
    )

    folder = new_folder(out)
    for split in wanted:
        _write_split(folder, split, completed if split == "train" else list(loaded[split]))
    config = {**{split: f"images/{split}" for split in wanted}, "names": list(names)}
    note = f"# {added.total()} training boxes are model-labelled: the last rows of their files.\n"
    text = note + yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    (folder / "data.yaml").write_text(text, "utf-8")
    stderr.print(f"train: model-labelled boxes added: {in_words(added)}")
    return folder


def _completed(sample: Sample, result: Result) -> Sample:
    known = np.vstack([sample.fractions, *(region for _, region in sample.crowds)])
    fractions, labels = sample.fractions, sample.labels
    for box, label in zip(result.boxes / np.array(result.size * 2), result.labels, strict=True):
        smaller = np.minimum(areas(known), areas(box[None]))
        if not (intersections(box[None], known) > KNOWN_SHARE * smaller).any():
            known, fractions = np.vstack([known, box]), np.vstack([fractions, box])
            labels = np.append(labels, label)
    return Sample(sample.path, fractions, labels)


def _write_split(folder: Path, split: str, samples: list[Sample]) -> None:
    stems = NameGiver()
    for sample in samples:
        stem = stems.give(sample.path.stem)
        shutil.copyfile(
            sample.path, with_parents(folder / "images" / split / f"{stem}{sample.path.suffix}")
        )
        labels = with_parents(folder / "labels" / split / f"{stem}.txt")
        labels.write_text(yolo_text(sample.fractions, sample.labels))
