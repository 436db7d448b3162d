"""The detection loss of both networks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import complete_box_iou_loss

from uwdetect.assign import assign
from uwdetect.batches import Targets
from uwdetect.decode import BINS, flatten, to_boxes
from uwdetect.slide import EMASlideLoss

TERMS = ("box", "class", "dfl")
BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5


class DetectionLoss(nn.Module):
    """CIoU, binary cross-entropy and distribution focal loss on task-aligned targets."""

    def __init__(self, strides: Sequence[int], slide: bool = False) -> None:
        super().__init__()
        self.strides = strides
        self.slide = EMASlideLoss() if slide else None

    def forward(self, maps: Sequence[Tensor], targets: Targets) -> Tensor:
        """The three `TERMS`, weighted; their sum is the loss."""
        sides, logits, centres, strides = flatten(maps, self.strides)
        with torch.no_grad():
            positives = assign(
                to_boxes(sides, centres, strides), logits.sigmoid(), centres, targets
            )
        images, truth, labels = (column[positives.boxes] for column in targets)
        cells, weights = positives.cells, positives.scores
        sides, centres, strides = sides[images, cells], centres[cells], strides[cells]

        box = complete_box_iou_loss(to_boxes(sides, centres, strides), truth)
        distances = torch.cat([centres - truth[:, :2], truth[:, 2:] - centres], 1) / strides
        dfl = distribution_focal_loss(sides, distances).mean(1)

        goal = torch.zeros_like(logits).index_put_((images, cells, labels), weights)
        emphasis = None if self.slide is None else self.slide(goal, 1 - box)
        classes = F.binary_cross_entropy_with_logits(logits, goal, emphasis, reduction="sum")

        terms = [BOX_GAIN * box @ weights, CLASS_GAIN * classes, DFL_GAIN * dfl @ weights]
        return torch.stack(terms) / weights.sum().clamp(min=1)


def distribution_focal_loss(sides: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each distance, weighted by nearness."""
    bins = torch.arange(BINS, device=sides.device)
    nearness = (1 - (distances.clamp(0, BINS - 1)[..., None] - bins).abs()).relu()
    return -(nearness * sides.log_softmax(-1)).sum(-1)
