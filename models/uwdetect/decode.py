"""From either network's raw maps to boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

BINS = 16  # each side of a box is a distribution over 0 to 15 strides
MAX_CANDIDATES = 3000  # per image, before suppression
MAX_DETECTIONS = 300


class Cells(NamedTuple):
    """The A cells of all levels, in one list."""

    sides: Tensor  # [N, A, 4, BINS] logits of the distances to the left, top, right and bottom
    classes: Tensor  # [N, A, classes] logits
    centres: Tensor  # [A, 2] x and y in pixels
    strides: Tensor  # [A, 1]


def flatten(maps: Sequence[Tensor], strides: Sequence[int]) -> Cells:
    rows, grids = [], []
    for level, stride in zip(maps, strides, strict=True):
        rows.append(level.permute(0, 2, 3, 1).flatten(1, 2))
        ys, xs = ((torch.arange(n, device=level.device) + 0.5) * stride for n in level.shape[2:])
        x, y = torch.meshgrid(xs, ys, indexing="xy")
        grids.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    values, grid = torch.cat(rows, 1).float(), torch.cat(grids)
    sides, classes = values.tensor_split([4 * BINS], -1)
    return Cells(sides.unflatten(-1, (4, BINS)), classes, grid[:, :2], grid[:, 2:])


def to_boxes(sides: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """xyxy pixels from `[..., 4, BINS]` logits: each side is its distribution's mean."""
    bins = torch.arange(BINS, dtype=sides.dtype, device=sides.device)
    distances = sides.softmax(-1) @ bins * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)


def detections(cells: Cells, image: int, conf: float, iou: float) -> tuple[Tensor, Tensor, Tensor]:
    """One image's boxes, scores and labels after suppression within each class, best first."""
    scores = cells.classes[image].sigmoid()
    cell, labels = (scores > conf).nonzero(as_tuple=True)
    scores, best = scores[cell, labels].topk(min(len(cell), MAX_CANDIDATES))
    cell, labels = cell[best], labels[best]
    # Only the few cells that passed the threshold pay for a softmax.
    boxes = to_boxes(cells.sides[image, cell], cells.centres[cell], cells.strides[cell])
    keep = _suppress(boxes, scores, labels, iou)[:MAX_DETECTIONS]
    return boxes[keep], scores[keep], labels[keep]


def _suppress(boxes: Tensor, scores: Tensor, labels: Tensor, iou: float) -> Tensor:
    """The indices that survive. OpenCV's, because importing torchvision takes over a second."""
    corners = boxes.detach().cpu().double().numpy()
    corners = corners - corners.min(initial=0)  # OpenCV parts the classes by positive offsets
    xywh: Any = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    keep = cv2.dnn.NMSBoxesBatched(xywh, scores.tolist(), labels.tolist(), 0, iou)
    return torch.as_tensor(keep, dtype=torch.long)
