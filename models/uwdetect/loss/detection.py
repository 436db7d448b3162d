"""The detection loss of both networks."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwdetect.loss.assign import assign, overlap
from uwdetect.loss.cells import flatten, to_boxes
from uwdetect.loss.slide import EMASlideLoss
from uwdetect.loss.targets import Targets
from uwdetect.native.decoding import BINS

TERMS = ("box", "class", "dfl")
BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5
EPSILON = 1e-7


def _alone(values: Tensor) -> Tensor:
    return values


class DetectionLoss(nn.Module):
    """CIoU, binary cross-entropy and distribution focal loss on task-aligned targets.

    No shape depends on a tensor's values, so the host never waits for a GPU here.
    """

    def __init__(self, strides: Sequence[int], slide: bool = False) -> None:
        super().__init__()
        self.strides = strides
        self.slide = EMASlideLoss() if slide else None

    def forward(
        self, maps: Sequence[Tensor], targets: Targets, total: Callable[[Tensor], Tensor] = _alone
    ) -> Tensor:
        """The three `TERMS`, weighted; their sum is the loss.

        If processes share the batch, `total` sums over them, and their terms add up to its terms.
        """
        sides, logits, centres, strides = flatten(maps, self.strides)
        with torch.no_grad():
            cells, slots, won, weights = assign(
                to_boxes(sides, centres, strides), logits.sigmoid(), centres, targets
            )
        sides = sides.flatten(0, 1).index_select(0, slots.flatten()).unflatten(0, slots.shape)
        truth, centres, strides = targets.boxes[:, None], centres[cells], strides[cells]

        box = complete_iou_loss(to_boxes(sides, centres, strides), truth)
        distances = torch.cat([centres - truth[..., :2], truth[..., 2:] - centres], -1) / strides
        dfl = distribution_focal_loss(sides, distances).mean(-1)

        with torch.no_grad():
            goal = logits.new_zeros(logits.shape)
            entries = slots * logits.shape[-1] + targets.labels[:, None]
            goal.view(-1).scatter_add_(0, entries.flatten(), weights.flatten())
            mass, positives, ious = total(torch.stack([weights, won, (1 - box) * won]).sum((1, 2)))
            emphasis = None if self.slide is None else self.slide(goal, ious, positives)
        classes = F.binary_cross_entropy_with_logits(logits, goal, emphasis, reduction="sum")

        box, dfl = (box * weights).sum(), (dfl * weights).sum()
        terms = [BOX_GAIN * box, CLASS_GAIN * classes, DFL_GAIN * dfl]
        return torch.stack(terms) / mass.clamp(min=1)


def complete_iou_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """1 - CIoU. torchvision's indexes by masks, each of which waits for a GPU."""
    (low, high), (true_low, true_high) = boxes.chunk(2, -1), truth.chunk(2, -1)
    miss = 1 - overlap(boxes, truth)
    diagonal = (high.maximum(true_high) - low.minimum(true_low)).square().sum(-1)
    distance = (low + high - (true_low + true_high)).square().sum(-1) / 4
    slope = torch.atan2(*(high - low + EPSILON).unbind(-1))
    aspect = (slope - torch.atan2(*(true_high - true_low).unbind(-1))).square() * (4 / math.pi**2)
    with torch.no_grad():
        alpha = aspect / (miss + aspect + EPSILON)
    return miss + distance / diagonal + alpha * aspect


def distribution_focal_loss(sides: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each distance, weighted by nearness."""
    bins = torch.arange(BINS, device=sides.device)
    nearness = (1 - (distances.clamp(0, BINS - 1)[..., None] - bins).abs()).relu()
    return -(nearness * sides.log_softmax(-1)).sum(-1)
