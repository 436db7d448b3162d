"""YOLO label files: a row per object, in fractions of the image."""

import re
from pathlib import Path

from uwdetect.data.readers.boxes import OVERSHOOT
from uwdetect.data.readers.records import Annotation, Box
from uwdetect.data.readers.text import parse_number, read_lines
from uwdetect.errors import InputError

TRACK_NUMBER = re.compile(r"-?\d+(\.0*)?")


def read_yolo(path: Path, keypoints: bool = False) -> Annotation:
    """With `keypoints`, what follows a row's box is not a polygon, and is passed over."""
    boxes = []
    for number, line in read_lines(path):
        where = f"{path}, line {number}"
        try:
            boxes.append(_parse_row(line.split()[: 5 if keypoints else None], where))
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
    return Annotation(boxes, pixels=False)


def _parse_row(fields: list[str], where: str) -> Box:
    if len(fields) >= 6 and len(fields) % 2 == 0 and TRACK_NUMBER.fullmatch(fields[-1]):
        box = _parse_row(fields[:-1], where)
        return box._replace(remark=box.remark or "rows whose last value is taken as a track number")
    if len(fields) < 5 or len(fields) % 2 == 0:
        hint = "; remove the last if it is a detector's score" if len(fields) == 6 else ""
        raise ValueError(
            "expected 5 values separated by spaces (class cx cy width height) or a polygon "
            f"(class x y x y x y ...), got {len(fields)}: {' '.join(fields)[:60]!r}{hint}"
        )
    label, *values = map(parse_number, fields)
    if not (label.is_integer() and label >= 0):
        raise ValueError(f"class {fields[0]} is not a whole number from 0")
    if not all(-OVERSHOOT <= value <= 1 + OVERSHOOT for value in values):
        got = " ".join(fields[1:])[:60]
        raise ValueError(f"expected fractions of the image (0 to 1), got {got}")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        corners = min(xs), min(ys), max(xs), max(ys)
        return Box(int(label), corners, where, remark="polygons read as their bounding boxes")
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError(f"the width or height is negative: {' '.join(fields[3:])}")
    return Box(int(label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), where)
