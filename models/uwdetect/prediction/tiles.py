"""Searching a large image in overlapping tiles.

Each tile answers for the boxes whose centres lie in its middle, so an animal that is no larger than
the overlap is whole in the tile that reports it. Larger animals come from tiles of twice the side,
and so on up to the whole image. All those levels together add about a third to the work.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uwdetect.media.boxes import areas, intersections
from uwdetect.native.decoding import Found

OVERLAP = 0.25  # of a tile's side, at the least
SLACK = 0.02  # of a tile's side: how far two tiles may disagree on a box's centre or edge
DOUBT = 0.25  # of the way from the score threshold to 1
SAME_IOU = 0.5  # boxes from two tiles that overlap more than this are one animal
SAME_SHARE = 0.6  # and so is a box that a tile's edge cut, if this share of it lies in another


class Tile(NamedTuple):
    bounds: tuple[int, int, int, int]  # xyxy in the image
    middle: tuple[float, float, float, float]  # infinite towards the image's own edges
    side: int
    least_box: float  # the longer side below which boxes are left to smaller tiles


class _Span(NamedTuple):
    start: int
    end: int
    middle_start: float
    middle_end: float


def plan_tiles(width: int, height: int, side: int) -> list[Tile]:
    tiles, least_box = [], 0.0
    while True:
        for row, column in itertools.product(_spans(height, side), _spans(width, side)):
            bounds = column.start, row.start, column.end, row.end
            middle = column.middle_start, row.middle_start, column.middle_end, row.middle_end
            tiles.append(Tile(bounds, middle, side, least_box))
        if side >= max(width, height):
            return tiles
        side, least_box = 2 * side, (OVERLAP - 2 * SLACK) * side


def _spans(length: int, side: int) -> list[_Span]:
    side = min(side, length)
    count = math.ceil((length - side) / (side * (1 - OVERLAP))) + 1
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    seams = [-math.inf, *((a + b + side) / 2 for a, b in itertools.pairwise(starts)), math.inf]
    return [_Span(start, start + side, seams[i], seams[i + 1]) for i, start in enumerate(starts)]


def merge(tiles: Sequence[Tile], found: Sequence[Found], conf: float) -> Found:
    """The image's detections, from each tile's in its own pixels."""
    parts = [_own_part(tile, each) for tile, each in zip(tiles, found, strict=True)]
    everything = Found(*map(np.concatenate, zip(*parts, strict=True)))
    is_cut = np.concatenate(
        [_is_cut(tile, part.boxes) for tile, part in zip(tiles, parts, strict=True)]
    )
    ends = np.cumsum([len(part.scores) for part in parts])
    indices = np.split(np.arange(ends[-1]), ends[:-1])

    # Only tiles that overlap can share an animal, which keeps the work linear in the area.
    bounds = np.array([tile.bounds for tile in tiles])
    twins: list[list[int]] = [[] for _ in is_cut]
    for a, b in np.argwhere(np.triu(intersections(bounds, bounds) > 0, 1)):
        for first, second in _same_animals(everything, is_cut, indices[a], indices[b]):
            twins[first].append(second)
            twins[second].append(first)

    # A network mistakes more for animals in a shrunk tile. So it must be surer of a box there,
    # unless another tile has seen that animal too.
    is_shrunk = np.repeat([tile.least_box > 0 for tile in tiles], [len(each) for each in indices])
    is_alone = np.array([not others for others in twins], bool)
    is_doubtful = is_shrunk & is_alone & (everything.scores < conf + DOUBT * (1 - conf))

    is_kept = np.zeros(len(is_cut), bool)
    for index in np.lexsort((-everything.scores, is_cut)):  # whole boxes first, and the best
        is_kept[index] = not (is_doubtful[index] or is_kept[twins[index]].any())
    kept = everything.where(is_kept)
    return kept.where(np.argsort(-kept.scores, kind="stable"))


def _own_part(tile: Tile, found: Found) -> Found:
    boxes = found.boxes + np.array(tile.bounds[:2] * 2, np.float32)
    centres, slack = (boxes[:, :2] + boxes[:, 2:]) / 2, SLACK * tile.side
    is_own = ((centres + slack >= tile.middle[:2]) & (centres - slack <= tile.middle[2:])).all(1)
    is_large = (boxes[:, 2:] - boxes[:, :2]).max(1) >= tile.least_box
    return found._replace(boxes=boxes).where(is_own & is_large)


def _is_cut(tile: Tile, boxes: np.ndarray) -> np.ndarray:
    is_at_edge = np.abs(boxes - tile.bounds) <= SLACK * tile.side
    return (is_at_edge & np.isfinite(tile.middle)).any(1)


def _same_animals(
    found: Found, is_cut: np.ndarray, a: np.ndarray, b: np.ndarray
) -> list[list[int]]:
    """The pairs of indices, one of `a` and one of `b`."""
    shared = intersections(found.boxes[a], found.boxes[b])
    area_a, area_b = areas(found.boxes[a])[:, None], areas(found.boxes[b])
    is_same = shared > SAME_IOU * (area_a + area_b - shared)
    is_same |= is_cut[a, None] & (shared > SAME_SHARE * area_a)
    is_same |= is_cut[b] & (shared > SAME_SHARE * area_b)
    rows, columns = np.nonzero(is_same & (found.labels[a, None] == found.labels[b]))
    return np.column_stack([a[rows], b[columns]]).tolist()
