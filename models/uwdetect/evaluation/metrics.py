"""COCO mean average precision, and precision, recall and F1."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import nn

from uwdetect.config import NMS_IOU
from uwdetect.data.dataset import Dataset
from uwdetect.evaluation.curves import CONFIDENCES, Curves, class_curves
from uwdetect.evaluation.matching import Matched, confusion, match
from uwdetect.files import StrPath, write_atomically
from uwdetect.prediction.inference import Trained, detect
from uwdetect.result import Result
from uwdetect.terminal import progress_bar

VAL_CONF = 0.001  # low, so that the precision-recall curve reaches its end
FORMAT_VERSION = 1  # of metrics.json


@dataclass(frozen=True)
class ClassMetrics:
    boxes: int
    ap50: float
    ap50_95: float
    precision: float
    recall: float
    f1: float


class Evidence(NamedTuple):
    """What the plots are drawn from."""

    names: tuple[str, ...]
    images: list[Matched]
    curves: dict[str, Curves]


@dataclass(frozen=True)
class Metrics:
    """Means over `classes`, which are those that have a box in the data.

    Precision, recall and F1 are at IoU 0.5 and at `confidence`, where the mean F1 is highest.
    """

    map50: float
    map50_95: float
    classes: dict[str, ClassMetrics]
    precision: float
    recall: float
    f1: float
    confidence: float
    evidence: Evidence = field(compare=False, repr=False)

    def save(self, folder: StrPath) -> None:
        """Writes metrics.json and the plots into `folder`, replacing those of an earlier call."""
        from uwdetect.evaluation.plots import save_plots

        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        names, images, _ = self.evidence
        counts = confusion(images, len(names), self.confidence)
        means = ("map50", "map50_95", "precision", "recall", "f1", "confidence")
        figures = {
            "format_version": FORMAT_VERSION,
            "images": len(images),
            **{name: getattr(self, name) for name in means},
            "classes": {name: asdict(row) for name, row in self.classes.items()},
            "confusion": {"names": names, "counts": counts.tolist()},
        }
        write_atomically(folder / "metrics.json", json.dumps(figures, indent=1).encode())
        save_plots(self, counts, folder)


def evaluate(
    network: Trained, model: nn.Module, data: Dataset, size: int, iou: float = NMS_IOU
) -> Metrics:
    """Scores `model` on `data`, whose classes are numbered as the network's."""
    # Only neighbours of one shape share a batch.
    order = sorted(range(len(data)), key=lambda i: data[i].size[0] / data[i].size[1])
    results = detect(network, model, [data[i].path for i in order], size, VAL_CONF, iou)
    with progress_bar() as bar:
        tracked = bar.track(results, len(data), description="validating")
        matched = {i: match(data[i], result) for i, result in zip(order, tracked, strict=True)}
    return _summarise(data.names, [matched[i] for i in range(len(data))])


def score(data: Dataset, results: Iterable[Result]) -> Metrics:
    """Compares one result per sample with the sample's boxes."""
    return _summarise(data.names, [match(*both) for both in zip(data, results, strict=True)])


def _summarise(names: tuple[str, ...], images: list[Matched]) -> Metrics:
    _, scores, labels, verdicts, _, truth = map(np.concatenate, zip(*images, strict=True))
    counts = dict(zip(names, np.bincount(truth, minlength=len(names)).tolist(), strict=True))
    order = np.lexsort((-scores, labels))
    groups = np.split(order, np.searchsorted(labels[order], range(1, len(names))))
    curves = {
        name: class_curves(scores[group], verdicts[group], counts[name])
        for name, group in zip(names, groups, strict=True)
        if counts[name]
    }
    means = np.mean([curve.by_confidence for curve in curves.values()], 0)
    best = means[2].argmax()
    classes = {
        name: ClassMetrics(
            counts[name], float(ap[0].mean()), float(ap.mean()), *by_confidence[:, best].tolist()
        )
        for name, (ap, by_confidence) in curves.items()
    }
    precision, recall, f1 = means[:, best].tolist()
    map50, map50_95 = np.mean([(row.ap50, row.ap50_95) for row in classes.values()], 0).tolist()
    confidence, evidence = float(CONFIDENCES[best]), Evidence(names, images, curves)
    return Metrics(map50, map50_95, classes, precision, recall, f1, confidence, evidence)
