"""COCO mean average precision, and precision, recall and F1."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uwdetect.common.files import StrPath, write_atomically
from uwdetect.common.terminal import progress_bar
from uwdetect.data.dataset import Dataset
from uwdetect.evaluation.curves import CONFIDENCES, Curves, class_curves
from uwdetect.evaluation.matching import Matched, confusion, match
from uwdetect.media.images import write_image
from uwdetect.networks.config import NMS_IOU
from uwdetect.prediction.inference import detect
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.result import Result
from uwdetect.running.runner import Runner

VAL_CONF = 0.001  # low, so that the precision-recall curve reaches its end
VAL_DETECTIONS = 300  # in one image, as the YOLO family is scored; or more for a crowded set
FORMAT_VERSION = 1  # of metrics.json


@dataclass(frozen=True)
class ClassMetrics:
    boxes: int
    ap50: float
    ap50_95: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What was scored, on what, and how: all that two runs must share to be compared."""

    model: str
    data: str
    split: str
    size: int
    iou: float = NMS_IOU
    precision: str = "fp32"


class Evidence(NamedTuple):
    """What the plots are drawn from."""

    names: tuple[str, ...]
    images: list[Matched]
    curves: dict[str, Curves]
    paths: list[Path]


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
    setting: Setting | None = field(default=None, compare=False)

    def save(self, folder: StrPath) -> None:
        """Writes metrics.json and the plots into `folder`, replacing those of an earlier call."""
        from uwdetect.evaluation.plots import save_plots
        from uwdetect.evaluation.worst import draw_worst

        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        names, images, _, paths = self.evidence
        counts = confusion(images, len(names), self.confidence)
        means = ("map50", "map50_95", "precision", "recall", "f1", "confidence")
        setting = asdict(self.setting) if self.setting else {}
        figures = {
            "format_version": FORMAT_VERSION,
            **{key: value for key, value in setting.items() if key != "precision"},
            "number_format": setting.get("precision"),  # since "precision" is a figure here
            "images": len(images),
            **{name: getattr(self, name) for name in means},
            "classes": {name: asdict(row) for name, row in self.classes.items()},
            "confusion": {"names": names, "counts": counts.tolist()},
        }
        write_atomically(folder / "metrics.json", json.dumps(figures, indent=1).encode())
        if not (folder / "options.json").exists():  # a training run has its own
            write_atomically(folder / "options.json", json.dumps(setting, indent=1).encode())
        save_plots(self, counts, folder)
        if all(path.is_file() for path in paths):  # the data may be gone by now
            write_image(folder / "worst.jpg", draw_worst(images, paths, names, self.confidence))


def evaluate(runner: Runner, data: Dataset, setting: Setting) -> Metrics:
    """`data`'s classes are numbered as the network's."""
    most = max(VAL_DETECTIONS, 2 * max(len(sample.labels) for sample in data))
    options = DetectOptions(
        size=setting.size, conf=VAL_CONF, iou=setting.iou, max_detections=most, gives_notices=False
    )
    # Only neighbours of one shape share a batch.
    order = sorted(range(len(data)), key=lambda i: data[i].size[0] / data[i].size[1])
    results = detect(runner, data.names, [data[i].path for i in order], options)
    with progress_bar() as bar:
        tracked = bar.track(results, len(data), description="validating")
        matched = {i: match(data[i], result) for i, result in zip(order, tracked, strict=True)}
    return replace(_summarise(data, [matched[i] for i in range(len(data))]), setting=setting)


def score(data: Dataset, results: Iterable[Result]) -> Metrics:
    """Compares one result per sample with the sample's boxes."""
    return _summarise(data, [match(*both) for both in zip(data, results, strict=True)])


def _summarise(data: Dataset, images: list[Matched]) -> Metrics:
    names, paths = data.names, [sample.path for sample in data]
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
    confidence, evidence = float(CONFIDENCES[best]), Evidence(names, images, curves, paths)
    return Metrics(map50, map50_95, classes, precision, recall, f1, confidence, evidence)
