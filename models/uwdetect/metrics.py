"""COCO mean average precision."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from torch import nn

from uwdetect.config import NMS_IOU
from uwdetect.dataset import Dataset
from uwdetect.decode import MAX_DETECTIONS
from uwdetect.images import extent
from uwdetect.inference import Result, detect
from uwdetect.network import Network
from uwdetect.terminal import progress_bar

VAL_CONF = 0.001  # low, so that the precision-recall curve reaches its end


@dataclass(frozen=True)
class ClassMetrics:
    boxes: int
    ap50: float
    ap50_95: float


@dataclass(frozen=True)
class Metrics:
    """Means over `classes`, which are those that have a box in the data."""

    map50: float
    map50_95: float
    classes: dict[str, ClassMetrics]


def evaluate(
    network: Network, model: nn.Module, data: Dataset, size: int, iou: float = NMS_IOU
) -> Metrics:
    """Scores `model` on `data`, whose classes are numbered as the network's."""
    results = detect(network, model, (sample.path for sample in data), size, VAL_CONF, iou)
    with progress_bar() as bar:
        return score(data, bar.track(results, len(data), description="validating"))


def score(data: Dataset, results: Iterable[Result]) -> Metrics:
    """Compares one result per sample with the sample's boxes."""
    truth: list[dict[str, Any]] = []
    found: list[dict[str, Any]] = []
    for image, (sample, result) in enumerate(zip(data, results, strict=True)):
        boxes = sample.fractions * extent(result.image)
        truth += _annotations(image, boxes, sample.labels, np.ones(len(boxes)))
        found += _annotations(image, result.boxes, result.labels, result.scores)

    evaluation = COCOeval_faster(_coco(data, truth), _coco(data, found), "bbox")
    evaluation.params.maxDets = [MAX_DETECTIONS]
    evaluation.evaluate()
    evaluation.accumulate()
    # [IoU threshold, recall, class, object size, detection limit] to [IoU threshold, class]
    precision = evaluation.eval["precision"][:, :, :, 0, -1].mean(1)

    counts = np.bincount([row["category_id"] for row in truth], minlength=len(data.names))
    classes = {
        name: ClassMetrics(int(count), float(ap[0]), float(ap.mean()))
        for name, count, ap in zip(data.names, counts, precision.T, strict=True)
        if count
    }
    present = precision[:, counts > 0]
    return Metrics(float(present[0].mean()), float(present.mean()), classes)


def _annotations(
    image: int, boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray
) -> list[dict[str, Any]]:
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    return [
        {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "score": s}
        for box, label, s in zip(xywh, labels.tolist(), scores.tolist(), strict=True)
    ]


def _coco(data: Dataset, annotations: list[dict[str, Any]]) -> COCO:
    return COCO(
        {
            "images": [{"id": i} for i in range(len(data))],
            "categories": [{"id": i, "name": name} for i, name in enumerate(data.names)],
            "annotations": [row | {"id": i, "iscrowd": 0} for i, row in enumerate(annotations, 1)],
        }
    )
