"""YOLO label files: one `class cx cy width height` row per box, in fractions of the image."""

from collections import Counter
from pathlib import Path

import numpy as np

from uwdetect.errors import InputError

MAX_CLASSES = 10_000
OVERSHOOT = 0.5  # values further than this outside [0, 1] are not fractions at all
ROUNDING = 1e-4  # a box this little outside is clipped without a mention


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    return [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]


def read_labels(
    path: Path, num_classes: int, repairs: Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Fractional xyxy boxes and their classes. Counts what it clips or drops in `repairs`."""
    rows = []
    for number, line in read_lines(path):
        try:
            rows.append(_parse_row(line, num_classes))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    table = np.array(rows).reshape(-1, 5)
    centres, sizes = table[:, 1:3], table[:, 3:]
    given = np.hstack([centres - sizes / 2, centres + sizes / 2])
    boxes = given.clip(0, 1).astype(np.float32)
    keep = (boxes[:, 2:] > boxes[:, :2]).all(1)
    repairs["boxes clipped to the image"] += int((abs(given - boxes) > ROUNDING)[keep].any(1).sum())
    repairs["boxes dropped for having no area"] += int((~keep).sum())
    return boxes[keep], table[keep, 0].astype(np.int64)


def _parse_row(line: str, num_classes: int) -> list[float]:
    fields = line.split()
    if len(fields) != 5:
        raise ValueError(
            "expected 5 values separated by spaces (class cx cy width height), "
            f"got {len(fields)}: {line[:60]!r}"
        )
    label, *box = map(_parse_number, fields)
    if not (label.is_integer() and 0 <= label < num_classes):
        raise ValueError(f"class {fields[0]} is not a whole number from 0 to {num_classes - 1}")
    if not all(-OVERSHOOT <= value <= 1 + OVERSHOOT for value in box):
        raise ValueError(f"expected fractions of the image (0 to 1), got {' '.join(fields[1:])}")
    if min(box[2:]) < 0:
        raise ValueError(f"the width or height is negative: {' '.join(fields[3:])}")
    return [label, *box]


def _parse_number(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        hint = "; write decimals with a point" if "," in field else ""
        raise ValueError(f"{field[:30]!r} is not a number{hint}") from None
