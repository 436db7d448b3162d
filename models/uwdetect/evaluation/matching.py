"""Which detections are right, by COCO's rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uwdetect.data.dataset import Sample
from uwdetect.media.boxes import areas, box_iou, intersections
from uwdetect.prediction.result import Result

IOUS = np.linspace(0.5, 0.95, 10)
WRONG, RIGHT, FORGIVEN = 0, 1, 2  # a detection on a crowd or a difficult box counts neither way


class Matched(NamedTuple):
    """One image's D detections, best first, and its K true boxes."""

    boxes: np.ndarray  # [D, 4]
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    verdicts: np.ndarray  # [D, IOUS]
    true_boxes: np.ndarray  # [K, 4]
    true_labels: np.ndarray  # [K]


def match(sample: Sample, result: Result) -> Matched:
    order = np.argsort(-result.scores, kind="stable")
    boxes, labels = result.boxes[order], result.labels[order].astype(np.int64)
    extent = np.array(result.size * 2, np.float32)
    truth = np.delete(sample.fractions, list(sample.difficult), 0) * extent
    true_labels = np.delete(sample.labels, list(sample.difficult))
    partners = pair(box_iou(boxes, truth) * (labels[:, None] == true_labels), IOUS)
    verdicts = (partners >= 0).astype(np.int8)
    difficult = [(sample.labels[i], sample.fractions[i]) for i in sample.difficult]
    for label, region in [*sample.crowds, *difficult]:
        covered = intersections(boxes, np.array([region]) * extent) / areas(boxes)[:, None]
        verdicts[(covered >= IOUS) & (labels == label)[:, None] & (partners < 0)] = FORGIVEN
    return Matched(boxes, result.scores[order], labels, verdicts, truth, true_labels)


def pair(ious: np.ndarray, thresholds: Sequence[float] | np.ndarray) -> np.ndarray:
    """`[D, thresholds]`: the free box that each detection, in turn, overlaps most; or -1."""
    partners = np.full((len(ious), len(thresholds)), -1)
    # Few pairs overlap enough, so plain loops over those beat array operations.
    rows, columns = np.nonzero(ious >= thresholds[0])
    values = ious[rows, columns]
    order = np.lexsort((-columns, -values, rows))  # COCO gives a tie to the later box
    pairs = list(zip(*(part[order].tolist() for part in (rows, columns, values)), strict=True))
    for level, threshold in enumerate(map(float, thresholds)):
        pairs = [item for item in pairs if item[2] >= threshold]
        taken: dict[int, int] = {}
        last = -1
        for row, column, _ in pairs:
            if row != last and column not in taken:
                taken[column] = last = row
        partners[list(taken.values()), level] = list(taken)
    return partners


def confusion(images: Sequence[Matched], classes: int, confidence: float) -> np.ndarray:
    """Counts by `[true class, detected class]` at IoU 0.5; the last of each is the background.

    Boxes of the same class pair first, so that the diagonal agrees with precision and recall.
    """
    counts = np.zeros((classes + 1, classes + 1), np.int64)
    for image in images:
        kept = (image.scores >= confidence) & (image.verdicts[:, 0] != FORGIVEN)
        labels, ious = image.labels[kept], box_iou(image.boxes[kept], image.true_boxes)
        right = pair(ious * (labels[:, None] == image.true_labels), [0.5])[:, 0]
        ious[right >= 0], ious[:, right[right >= 0]] = 0, 0
        partners = np.maximum(right, pair(ious, [0.5])[:, 0])
        np.add.at(counts, (np.append(image.true_labels, classes)[partners], labels), 1)
        missed = np.delete(image.true_labels, partners[partners >= 0])
        counts[:, classes] += np.bincount(missed, minlength=classes + 1)
    return counts


def best_ious(image: Matched) -> np.ndarray:
    """Each detection's highest IoU with a true box of its class."""
    ious = box_iou(image.boxes, image.true_boxes) * (image.labels[:, None] == image.true_labels)
    return ious.max(1, initial=0)
