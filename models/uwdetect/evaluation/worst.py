"""The images that a detector does worst on, beside their true boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uwdetect.evaluation.matching import RIGHT, WRONG, Matched, pair
from uwdetect.media.boxes import box_iou
from uwdetect.media.draw import MIN_SIDE, draw_boxes, titled
from uwdetect.media.images import read_reduced
from uwdetect.media.resizing import extent, fit

WORST = 8


def draw_worst(
    images: Sequence[Matched], paths: Sequence[Path], names: Sequence[str], confidence: float
) -> np.ndarray:
    """A row for each: the truth on the left and the detections on the right, with the mistakes
    captioned."""
    order = np.argsort([-_mistakes(image, confidence) for image in images], kind="stable")
    return np.vstack([_row(images[i], paths[i], names, confidence) for i in order[:WORST]])


def _mistakes(image: Matched, confidence: float) -> int:
    verdicts = image.verdicts[image.scores >= confidence, 0]
    return int((verdicts == WRONG).sum() + len(image.true_labels) - (verdicts == RIGHT).sum())


def _row(image: Matched, path: Path, names: Sequence[str], confidence: float) -> np.ndarray:
    pixels, original = read_reduced(path, MIN_SIDE)
    pixels = fit(pixels, MIN_SIDE)
    factors, kept = extent(pixels) / np.array(original * 2), image.scores >= confidence
    boxes, labels, is_wrong = (
        image.boxes[kept],
        image.labels[kept],
        image.verdicts[kept, 0] == WRONG,
    )
    ious = box_iou(boxes, image.true_boxes) * (labels[:, None] == image.true_labels)
    is_missed = ~np.isin(np.arange(len(image.true_labels)), pair(ious, [0.5]))

    missed = ["missed" if each else "" for each in is_missed]
    wrong = [
        f"wrong {score:.2f}" if each else ""
        for each, score in zip(is_wrong, image.scores[kept], strict=True)
    ]
    truth = draw_boxes(
        pixels, image.true_boxes * factors, image.true_labels, names, captions=missed
    )
    found = draw_boxes(pixels, boxes * factors, labels, names, captions=wrong)
    margins = (0, 0), (0, MIN_SIDE - pixels.shape[1]), (0, 0)
    truth, found = (np.pad(picture, margins, constant_values=255) for picture in (truth, found))
    return np.hstack(
        [
            titled(truth, f"true boxes, {is_missed.sum()} missed: {path.name}"),
            titled(found, f"detections from {confidence}, {is_wrong.sum()} wrong"),
        ]
    )
