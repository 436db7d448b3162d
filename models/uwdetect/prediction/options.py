"""How to detect, checked when it is made."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

from uwdetect.common.option_checks import (
    check_positive,
    check_range,
    check_size,
    check_whole,
    require,
)
from uwdetect.native.decoding import Thresholds
from uwdetect.networks.config import MAX_DETECTIONS, NMS_IOU

LEAST_TILE = 64
Classes = str | int | Iterable[str | int] | None


@dataclass(frozen=True, kw_only=True)
class DetectOptions:
    size: int  # the longer side that the network sees
    conf: float = 0.25
    iou: float = NMS_IOU
    max_detections: int = MAX_DETECTIONS  # in an image, or in each of its tiles
    labels: tuple[int, ...] | None = None  # the classes to keep, if not all
    tile: int | None = None  # a side, in the source's pixels
    stride: int = 1  # one frame of a video in so many
    batch: int | None = None  # by default, what suits the device
    bgr: bool = False  # the order of arrays' channels
    gives_notices: bool = True

    def __post_init__(self) -> None:
        check_size(self.size)
        check_range(self, 1, "conf", "iou")
        check_whole(self, "max_detections", "tile", "stride", "batch")
        check_positive(self, "max_detections", "stride", "batch")
        check_range(self, 1_000_000, "max_detections")
        is_tile = self.tile is None or self.tile >= LEAST_TILE
        require(is_tile, "tile", f"at least {LEAST_TILE} pixels", self.tile)

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.conf, self.iou, self.max_detections)


def labels_of(classes: Classes, names: Sequence[str]) -> tuple[int, ...] | None:
    """The labels of classes that are given by name or by number."""
    if classes is None:
        return None
    known = {str(label): label for label in range(len(names))}
    known |= {name.casefold(): label for label, name in enumerate(names)}
    known |= {name: label for label, name in enumerate(names)}
    labels = []
    for each in (
        classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    ):
        if isinstance(each, Integral):
            label = int(each) if 0 <= int(each) < len(names) else None
        else:
            label = known.get(str(each), known.get(str(each).strip().casefold()))
        require(
            label is not None, "each of classes", f"one of {', '.join(names)}, or its number", each
        )
        labels.append(label or 0)
    return tuple(labels)
