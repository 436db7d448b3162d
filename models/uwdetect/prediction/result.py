"""What `predict` yields."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from uwdetect.common.files import StrPath
from uwdetect.errors import InputError
from uwdetect.media.draw import draw_boxes
from uwdetect.media.images import encode_image, read_image, write_image
from uwdetect.media.resizing import fit
from uwdetect.video.stream import Frame

COLUMNS = ("image", "frame", "seconds", "class", "score", "left", "top", "right", "bottom")
NOTEBOOK_SIDE = 1280  # pixels, so that a notebook's file stays small


@dataclass(eq=False, repr=False)
class Result:
    """The detections in one image or frame, best first. Its length is their number."""

    path: Path | None  # None for an array or a camera
    _pixels: np.ndarray  # a file may have been decoded at less than its `size`
    boxes: np.ndarray  # [K, 4] xyxy in pixels of the upright original
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] indices into `names`
    size: tuple[int, int] = (0, 0)  # the original's width and height; by default, the pixels'
    frame: Frame | None = None  # None unless from a video or a camera
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not any(self.size):
            self.size = self._pixels.shape[1], self._pixels.shape[0]

    @property
    def image(self) -> np.ndarray:
        """The upright original, RGB. A large JPEG is decoded in full only when this is read."""
        if self.frame is not None and not self._pixels.size:
            raise InputError("a saved video's frames are not kept; predict without `out` for them")
        if self.path is not None and self._pixels.shape[1::-1] != self.size:
            self._pixels = read_image(self.path)
        return self._pixels

    def without_pixels(self) -> "Result":
        """Small enough to keep many of. An array's pixels are the caller's, and stay."""
        is_array = self.path is None and self.frame is None
        return self if is_array else replace(self, _pixels=np.empty((0, 0, 3), np.uint8))

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.names[label] for label in self.labels)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        where = self.path or (self.frame.stream.name if self.frame else "image")
        when = f", frame {self.frame.index} at {self.frame.seconds:.2f} s" if self.frame else ""
        return f"<{where}{when}, {self.size[0]}x{self.size[1]}: {in_words(self.counts)}>"

    def draw(self) -> np.ndarray:
        """A copy of the image with its boxes, class names and scores; RGB."""
        return draw_boxes(self.image, self.boxes, self.labels, self.names, self.scores)

    def save(self, path: StrPath) -> None:
        """Writes `draw`'s picture, in the format that the suffix names."""
        write_image(Path(path).expanduser(), self.draw())

    def _repr_jpeg_(self) -> bytes:
        picture = self.draw()
        return encode_image(fit(picture, min(NOTEBOOK_SIDE, max(picture.shape[:2]))), ".jpg")

    def to_rows(self) -> list[dict[str, Any]]:
        """A dictionary of `COLUMNS` for each detection."""
        frame = self.frame
        where = (
            self.path and str(self.path),
            frame and frame.index,
            frame and round(frame.seconds, 3),
        )
        found = zip(self.labels, self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [
            dict(
                zip(
                    COLUMNS,
                    (*where, self.names[label], round(score, 4), *(round(x, 1) for x in box)),
                    strict=True,
                )
            )
            for label, score, box in found
        ]

    def to_pandas(self) -> Any:
        """`to_rows` as a `DataFrame`."""
        import pandas

        return pandas.DataFrame(self.to_rows(), columns=list(COLUMNS))

    def to_coco(self, image_id: int = 1) -> list[dict[str, Any]]:
        """Entries of a COCO results file. A category's id is its label plus 1."""
        xywh = np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]]).tolist()
        return [
            {
                "image_id": image_id,
                "category_id": label + 1,
                "bbox": [round(x, 2) for x in box],
                "score": round(score, 4),
            }
            for label, score, box in zip(
                self.labels.tolist(), self.scores.tolist(), xywh, strict=True
            )
        ]


def in_words(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
