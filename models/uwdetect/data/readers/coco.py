"""COCO annotations: one JSON file for many images, in pixels."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from uwdetect.data.readers.classes import checked
from uwdetect.data.readers.naming import IMAGES, fold, name_key, split_of
from uwdetect.data.readers.records import Annotation, Box, Entry, Part
from uwdetect.data.readers.text import portable, read_bytes
from uwdetect.errors import InputError

MAX_JSON_BYTES = 1 << 30
SNIFFED_BYTES = 1 << 16
MASKS = "masks marked as crowds, read as single objects"
Row = dict[str, Any]


def is_coco(path: Path) -> bool:
    """Tells an annotation file, even a damaged one, from the other JSON in a folder."""
    if path.name.startswith(("instances_", "_annotations")):
        return True
    with path.open("rb") as file:
        start = file.read(SNIFFED_BYTES)
    lists = set(re.findall(rb'"(images|annotations|categories)"\s*:\s*\[', start))
    # Label Studio's notes.json has categories and nothing else.
    return bool(lists) and (lists != {b"categories"} or len(start) == SNIFFED_BYTES)


def read_coco(files: list[Path], root: Path, images: list[Path]) -> Part:
    """The split that `files` describe, whose images are among `images`, under `root`."""
    entries: dict[Path, Entry] = {}
    names: list[str] = []
    notes: list[tuple[str, object]] = []
    for file in files:
        content = _load(file)
        categories = _by_id(content, "categories", "name", file)
        pictures = _by_id(content, "images", "file_name", file)
        rows = _rows_by_image(content["annotations"], pictures, file)
        names += _class_names(categories, content["annotations"])
        finder = _Finder(file, root, images)
        has_objects = not all(map(_is_crowd, content["annotations"]))
        for key, picture in pictures.items():
            image = finder.find(picture["file_name"])
            if image in entries:
                raise InputError(f"{file}: {image} is already listed in {entries[image].file}")
            parse = partial(_annotation, picture, rows[key], categories, file, has_objects)
            entries[image] = Entry(image, file, parse)
        notes += finder.notes(entries)
    return Part(list(entries.values()), checked(list(dict.fromkeys(names)), files[0]), tuple(notes))


def _load(file: Path) -> Row:
    data = read_bytes(file, MAX_JSON_BYTES)
    try:
        content = json.loads(data)
    except json.JSONDecodeError as error:
        where = f"{file}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{where}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid UTF-8 JSON: {error}") from None
    for key in ("images", "annotations", "categories"):
        rows = content.get(key) if isinstance(content, dict) else None
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError(f"{file}: expected COCO annotations, with a list of {key!r}")
    return content


def _key(value: object) -> str:
    """Converters write the same id as 1, 1.0 and "1"."""
    return str(value).removesuffix(".0")


def _by_id(content: Row, section: str, text: str, file: Path) -> dict[str, Row]:
    table = {}
    for index, row in enumerate(content[section]):
        if "id" not in row or not (isinstance(row.get(text), str) and row[text].strip()):
            raise InputError(f"{file}, {section}[{index}]: expected an 'id' and a {text!r}")
        if _key(row["id"]) in table:
            raise InputError(f"{file}, {section}[{index}]: the id {row['id']!r} is used twice")
        table[_key(row["id"])] = row
    return table


def _rows_by_image(
    annotations: list[Row], pictures: dict[str, Row], file: Path
) -> dict[str, list[tuple[int, Row]]]:
    rows: dict[str, list[tuple[int, Row]]] = {key: [] for key in pictures}
    for index, row in enumerate(annotations):
        key = _key(row.get("image_id"))
        if key not in rows:
            raise InputError(f"{file}, annotations[{index}]: no image has the id {key}")
        rows[key].append((index, row))
    return rows


def _class_names(categories: dict[str, Row], annotations: list[Row]) -> list[str]:
    """In the order of their ids, without the empty parent category that Roboflow adds."""
    used = {_key(row.get("category_id")) for row in annotations}
    parents = {
        str(row.get("supercategory"))
        for row in categories.values()
        if row.get("supercategory") != row["name"]
    }
    return [
        categories[key]["name"].strip()
        for key in sorted(categories, key=lambda key: (len(key), key))
        if key in used or categories[key]["name"] not in parents
    ]


def _annotation(
    picture: Row,
    rows: list[tuple[int, Row]],
    categories: dict[str, Row],
    file: Path,
    has_objects: bool,
) -> Annotation:
    """`has_objects` says whether any annotation in the file is not marked as a crowd."""
    boxes = []
    for index, row in rows:
        where = f"{file}, annotations[{index}]"
        category = categories.get(_key(row.get("category_id")))
        if category is None:
            raise InputError(f"{where}: no category has the id {row.get('category_id')}")
        try:
            x, y, width, height = _bounds(row)
        except (KeyError, TypeError, ValueError, OverflowError):
            got = str(row.get("bbox"))[:60]
            raise InputError(f"{where}: expected a bbox [x, y, width, height], got {got}") from None
        box = Box(category["name"].strip(), (x, y, x + width, y + height), where)
        if not _is_crowd(row):
            boxes.append(box._replace(rotation=rotation) if (rotation := _rotation(row)) else box)
        # COCO has run-length masks only for crowds, so tools mark each mask that they write as one.
        elif isinstance(row.get("segmentation"), dict) and ("attributes" in row or not has_objects):
            boxes.append(box._replace(remark=MASKS))
        else:
            boxes.append(box._replace(crowd=True, remark="crowd regions, which are not targets"))
    try:
        size = float(picture.get("width") or 0), float(picture.get("height") or 0)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{file}: the size of {picture['file_name']} is not two numbers") from None
    return Annotation(boxes, True, size)


def _is_crowd(row: Row) -> bool:
    return row.get("iscrowd") in (1, "1")


def _rotation(row: Row) -> float:
    """CVAT's, of a plain box. A polygon's or a mask's bbox already goes around the turned shape."""
    attributes = row.get("attributes")
    if row.get("segmentation") or not isinstance(attributes, dict):
        return 0.0
    with suppress(TypeError, ValueError, OverflowError):  # a user's own attribute may be any text
        return float(attributes.get("rotation", 0))
    return 0.0


def _bounds(row: Row) -> list[float]:
    if isinstance(row.get("bbox"), list) and row["bbox"]:
        return [float(value) for value in row["bbox"]]
    xs, ys = ([x for polygon in row["segmentation"] for x in polygon[i::2]] for i in (0, 1))
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


class _Finder:
    """Finds the images of one file, which does not say what folder they are in."""

    def __init__(self, file: Path, root: Path, images: list[Path]) -> None:
        self.file, self.root = file, root
        self.split = split_of(file.relative_to(root).parts)
        self.folders: defaultdict[Path, list[Path]] = defaultdict(list)
        self.named: defaultdict[str, list[Path]] = defaultdict(list)
        self.decoded: defaultdict[str, list[Path]] = defaultdict(list)
        for image in images:
            self.folders[image.parent].append(image)
        self.splits = {at: split_of(at.relative_to(root).parts) for at in self.folders}
        # DUO has a 1.jpg in each split, so a split's own folder is the only place to look.
        own = [at for at, split in self.splits.items() if split == self.split and split]
        for folder in own or self.folders:
            for image in self.folders[folder]:
                self.named[fold(image.name)].append(image)
                self.decoded[name_key(image.name)].append(image)
        self.missing = (own or [root])[0]

    def find(self, file_name: str) -> Path:
        """The image or, if there is none, a path to report as missing."""
        written = portable(file_name.strip())
        found = self.named.get(fold(written.name)) or self.decoded.get(name_key(written.name))
        if not found:
            beside = self.file.parent / written
            return beside if beside.is_file() else self.missing / written
        if len(found) == 1:
            return found[0]
        first, second, *_ = sorted(found, key=partial(self._fit, written.parts), reverse=True)
        if self._fit(written.parts, first) == self._fit(written.parts, second):
            raise InputError(f"{self.file}: {file_name} could be {first} or {second}")
        return first

    def _fit(self, written: tuple[str, ...], image: Path) -> tuple[bool, int, bool, bool]:
        shared = sum(image.parts[-n:] == written[-n:] for n in range(1, len(written) + 1))
        among_images = bool(IMAGES.search(str(image.parent.relative_to(self.root))))
        # CVAT keeps the images of instances_NAME.json in images/NAME.
        in_subset = self.file.stem.removeprefix("instances_") in image.relative_to(self.root).parts
        return in_subset, shared, among_images, image.parent == self.file.parent

    def notes(self, listed: dict[Path, Entry]) -> Iterator[tuple[str, Path]]:
        for folder, images in self.folders.items():
            used = [image for image in images if image in listed]
            if used and self.splits[folder] == self.split:
                what = "images left out, as the JSON file does not list them"
                yield from ((what, image) for image in images if image not in listed)
            elif self.split and self.splits[folder]:
                yield from (("images found in another split's folder", image) for image in used)
