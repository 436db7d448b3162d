"""The images that a detector does worst on, beside their true boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uwdetect.evaluation.matching import RIGHT, WRONG, Matched, pair
from uwdetect.media.boxes import box_iou
from uwdetect.media.draw import MIN_SIDE, draw_boxes, drawable_name, titled
from uwdetect.media.images import read_reduced
from uwdetect.media.resizing import extent, fit

WORST = 8


def draw_worst(
    images: Sequence[Matched], paths: Sequence[Path], names: Sequence[str], confidence: float
) -> np.ndarray:
    """A row for each: the truth on the left and the detections on the right, with the mistakes in
    a colour of their own."""
    order = np.argsort([-_mistakes(image, confidence) for image in images], kind="stable")
    return np.vstack([_row(images[i], paths[i], names, confidence) for i in order[:WORST].tolist()])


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

    true_names = [drawable_name(names, label) for label in image.true_labels]
    scored = [
        f"{drawable_name(names, i)} {x:.2f}"
        for i, x in zip(labels, image.scores[kept], strict=True)
    ]
    truth = _judged(pixels, image.true_boxes * factors, is_missed, ("found", "missed"), true_names)
    found = _judged(pixels, boxes * factors, is_wrong, ("right", "wrong"), scored)
    margins = (0, 0), (0, MIN_SIDE - pixels.shape[1]), (0, 0)
    truth, found = (np.pad(picture, margins, constant_values=255) for picture in (truth, found))
    return np.hstack(
        [
            titled(truth, f"true boxes, {is_missed.sum()} missed: {path.name}"),
            titled(found, f"detections from {confidence}, {is_wrong.sum()} wrong"),
        ]
    )


def _judged(
    pixels: np.ndarray,
    boxes: np.ndarray,
    is_bad: np.ndarray,
    words: tuple[str, str],
    captions: list[str],
) -> np.ndarray:
    # `draw_boxes` colours by label: 1 is blue and 2 is pink.
    return draw_boxes(pixels, boxes, 1 + is_bad, ("", *words), captions=captions)
