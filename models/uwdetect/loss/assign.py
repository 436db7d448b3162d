"""Task-aligned assignment: which cells must predict which box."""

from typing import NamedTuple

import torch
from torch import Tensor

from uwdetect.loss.targets import Targets

TOP_K = 10
SCORE_POWER, IOU_POWER = 0.5, 6


class Candidates(NamedTuple):
    """Each box's best cells, `[G, K]`. Picking out those that it won would wait for a GPU."""

    cells: Tensor  # indices into that box's image's cells
    slots: Tensor  # indices into the whole batch's cells
    won: Tensor
    scores: Tensor  # the score that the cell should give the box's class; 0 unless won


def overlap(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of xyxy boxes whose shapes broadcast. Those of `b` have an area."""
    (a_low, a_high), (b_low, b_high) = a.chunk(2, -1), b.chunk(2, -1)
    shared = _area((a_high.minimum(b_high) - a_low.maximum(b_low)).relu())
    return shared / (_area(a_high - a_low) + _area(b_high - b_low) - shared)


def _area(sides: Tensor) -> Tensor:
    return torch.mul(*sides.unbind(-1))  # the gradient of `prod` waits for a GPU


@torch.no_grad()
def assign(boxes: Tensor, scores: Tensor, centres: Tensor, targets: Targets) -> Candidates:
    """Matches predicted `boxes` `[N, A, 4]` and `scores` `[N, A, classes]` to the targets.

    Among the cells whose centre is inside it, a target claims the 10 with the highest
    score^0.5 x IoU^6. A cell that several claim goes to the one that it overlaps most.
    The work is [G, A] for the G boxes of the batch: no image is padded to the fullest one.
    """
    num_images, num_cells = boxes.shape[:2]
    truth = targets.boxes[:, None]
    inside = ((centres > truth[..., :2]) & (centres < truth[..., 2:])).all(-1)
    iou = overlap(boxes[targets.images], truth)
    alignment = scores[targets.images, :, targets.labels] ** SCORE_POWER * iou**IOU_POWER

    alignment, cells = alignment.masked_fill_(~inside, -1).topk(min(TOP_K, num_cells))
    claimed = alignment >= 0
    iou = iou.gather(1, cells)
    slots = targets.images[:, None] * num_cells + cells

    def is_highest(bids: Tensor, among: Tensor) -> Tensor:
        bids = bids.masked_fill(~among, -1)
        highest = bids.new_full((num_images * num_cells,), -1)
        highest.scatter_reduce_(0, slots.flatten(), bids.flatten(), "amax")
        return among & (bids == highest[slots])

    owners = torch.arange(len(cells), device=cells.device)[:, None].expand_as(cells)
    won = is_highest(owners, is_highest(iou, claimed))  # the second round settles exact ties

    # Each box's best-aligned cell aims at the box's best IoU, and the others in proportion.
    alignment, iou = alignment * won, iou * won
    peak = alignment.amax(1, keepdim=True).clamp(min=torch.finfo(alignment.dtype).tiny)
    goal = alignment / peak * iou.amax(1, keepdim=True)
    return Candidates(cells, slots, won, goal)
