"""Either network's raw maps as cells with boxes, for the loss and for ONNX."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uwdetect.native.decoding import BINS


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
