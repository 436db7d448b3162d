"""One class's precision and recall, as the threshold on confidence falls."""

from typing import NamedTuple

import numpy as np

from uwdetect.evaluation.matching import FORGIVEN, IOUS, RIGHT

RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.arange(1, 1000) / 1000


class Curves(NamedTuple):
    """One class's."""

    precisions: np.ndarray  # [IOUS, RECALLS]
    by_confidence: np.ndarray  # [3, CONFIDENCES] precision, recall and F1 at IoU 0.5


def class_curves(scores: np.ndarray, verdicts: np.ndarray, boxes: int) -> Curves:
    """From one class's detections, best first, and its number of true boxes."""
    precisions = np.zeros((len(IOUS), len(RECALLS)))
    for level, column in enumerate(verdicts.T):
        # Precision peaks only at right detections, so the others need no work.
        ranks = np.flatnonzero(column[column != FORGIVEN] == RIGHT) + 1
        found = np.arange(1, len(ranks) + 1)
        best_from_here = np.maximum.accumulate((found / ranks)[::-1])[::-1]
        precisions[level] = np.append(best_from_here, 0)[np.searchsorted(found / boxes, RECALLS)]

    reported, right = (
        np.searchsorted(-scores[kept], -CONFIDENCES.astype(scores.dtype), "right")
        for kept in (verdicts[:, 0] != FORGIVEN, verdicts[:, 0] == RIGHT)
    )
    rates = right / np.maximum(reported, 1), right / boxes, 2 * right / (reported + boxes)
    return Curves(precisions, np.array(rates))
