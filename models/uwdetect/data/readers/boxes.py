"""From boxes as written to fractions of the upright image."""

import math
from collections.abc import Iterator
from pathlib import Path

from uwdetect.data.readers.records import Annotation, Box, Corners, Findings
from uwdetect.errors import InputError
from uwdetect.media.images import read_header

OVERSHOOT = 0.5  # a value further outside the image than this fraction is in other units
ROUNDING = 1e-4  # a box this little outside is clipped without a mention
ROTATED = "rotated boxes read as their upright bounds"


def upright_boxes(annotation: Annotation, image: Path, findings: Findings) -> list[Box]:
    """The boxes that have an area inside the image, clipped to it. Notes every change."""
    kept: dict[tuple[object, ...], Box] = {}
    boxes = _to_fractions(annotation, image, findings) if annotation.pixels else annotation.boxes
    for box in boxes:
        left, top, right, bottom = box.corners
        clipped = max(left, 0.0), max(top, 0.0), min(right, 1.0), min(bottom, 1.0)
        key = box.label, clipped, box.crowd
        # Thinner than this, a box would have no area in single precision.
        if clipped[2] - clipped[0] < 1e-6 or clipped[3] - clipped[1] < 1e-6:
            findings.note("boxes dropped for having no area", box.where)
        elif key in kept:
            findings.note("boxes dropped for repeating another", box.where)
        else:
            if min(left, top) < -ROUNDING or max(right, bottom) > 1 + ROUNDING:
                findings.note("boxes clipped to the image", box.where)
            if box.remark:
                findings.note(box.remark, box.where)
            kept[key] = box if clipped == box.corners else box._replace(corners=clipped)
    return list(kept.values())


def _to_fractions(annotation: Annotation, image: Path, findings: Findings) -> Iterator[Box]:
    if not annotation.boxes:
        return
    width, height, orientation = _frame(annotation, image, findings)
    for box in annotation.boxes:
        if box.rotation:
            bounds = _rotated_bounds(box.corners, box.rotation)
            box = box._replace(corners=bounds, remark=box.remark or ROTATED)
        x0, y0, x1, y1 = box.corners
        corners = x0 / width, y0 / height, x1 / width, y1 / height
        if not all(-OVERSHOOT <= value <= 1 + OVERSHOOT for value in corners):
            cause = f"is far outside the image of {width:g} x {height:g}"
        elif max(box.corners) < 1 + OVERSHOOT and 0 < x1 - x0 < 1:
            cause = "is in fractions of the image; expected pixels"
        else:
            if x0 > x1 or y0 > y1:
                findings.note("boxes whose corners were swapped", box.where)
            yield box._replace(corners=_turn(corners, orientation))
            continue
        raise InputError(f"{box.where}: the box from ({x0:g}, {y0:g}) to ({x1:g}, {y1:g}) {cause}")


def _rotated_bounds(corners: Corners, degrees: float) -> Corners:
    x0, y0, x1, y1 = corners
    angle = math.radians(degrees % 180)
    cos, sin, width, height = abs(math.cos(angle)), math.sin(angle), abs(x1 - x0), abs(y1 - y0)
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    x, y = (x0 + x1) / 2, (y0 + y1) / 2
    return x - across, y - down, x + across, y + down


def _frame(annotation: Annotation, image: Path, findings: Findings) -> tuple[float, float, int]:
    """The width and height of the picture that the boxes were drawn on, and its orientation."""
    (width, height), orientation, _ = read_header(image)
    stated = annotation.size
    if stated is None or min(stated) <= 0 or stated == (width, height):  # labelImg can write 0
        return width, height, 1
    if orientation in (5, 6, 7, 8) and stated == (height, width):
        findings.note("images labelled before their EXIF rotation, whose boxes were turned", image)
        return height, width, orientation
    # Resizing rounds each side by up to a pixel.
    if abs(stated[0] * height - stated[1] * width) <= max(width, height, *stated) < math.inf:
        findings.note("images resized since they were labelled, whose boxes were scaled", image)
        return *stated, 1
    raise InputError(
        f"{annotation.boxes[0].where}: drawn on an image of {stated[0]:g} x {stated[1]:g}, but "
        f"{image} is {width} x {height}; correct the stated size, or use the original image"
    )


def _turn(corners: Corners, orientation: int) -> Corners:
    """Turns a box on an image that lies on its side, and puts its corners in order."""
    x0, y0, x1, y1 = corners
    if orientation in (5, 6, 7, 8):
        x0, y0, x1, y1 = y0, x0, y1, x1
    if orientation in (6, 7):
        x0, x1 = 1 - x0, 1 - x1
    if orientation in (7, 8):
        y0, y1 = 1 - y0, 1 - y1
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)
