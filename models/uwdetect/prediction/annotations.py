"""Detections in the formats that labelling tools import."""

from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from uwdetect.prediction.result import Result


def yolo_text(fractions: np.ndarray, labels: np.ndarray) -> str:
    """From xyxy fractions of the image, a row for each box: its class, centre and size."""
    first, last = fractions[:, :2], fractions[:, 2:]
    rows = zip(labels, np.hstack([(first + last) / 2, last - first]), strict=True)
    return "".join(f"{label} {' '.join(f'{x:.6f}' for x in box)}\n" for label, box in rows)


def to_coco(results: Iterable[Result], files: Sequence[str] | None = None) -> dict[str, Any]:
    """A whole COCO data set, for `json.dump`. `files` name the images; by default their own do."""
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    names: Sequence[str] = ()
    for number, result in enumerate(results, 1):
        name = files[number - 1] if files else _file_name(result, number)
        width, height = result.size
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for entry in result.to_coco(number):
            area = round(entry["bbox"][2] * entry["bbox"][3], 2)
            boxes.append(
                {"id": len(boxes) + 1, **entry, "area": area, "iscrowd": 0, "segmentation": []}
            )
        names = result.names
    categories = [
        {"id": label, "name": name, "supercategory": ""} for label, name in enumerate(names, 1)
    ]
    info = {"description": "Model-labelled, by uwdetect"}
    return {
        "info": info,
        "licenses": [],
        "categories": categories,
        "images": images,
        "annotations": boxes,
    }


def _file_name(result: Result, number: int) -> str:
    if result.frame:
        return f"{result.frame.stream.name}/{result.frame.index:06}.jpg"
    return str(result.path) if result.path else f"image-{number}.jpg"


def label_studio_task(result: Result, file: str) -> dict[str, Any]:
    """`file` lies under the folder from which Label Studio serves local files."""
    width, height = result.size
    percents = (100 * result.boxes / np.array(result.size * 2)).tolist()
    regions = [
        {
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "score": round(score, 4),
            "value": {
                "x": left,
                "y": top,
                "width": right - left,
                "height": bottom - top,
                "rotation": 0,
                "rectanglelabels": [result.names[label]],
            },
        }
        for (left, top, right, bottom), score, label in zip(
            percents, result.scores.tolist(), result.labels, strict=True
        )
    ]
    address = "/data/local-files/?d=" + quote(file, errors="surrogateescape")
    return {
        "data": {"image": address},
        "predictions": [{"model_version": "uwdetect", "result": regions}],
    }


def label_studio_interface(names: Sequence[str]) -> bytes:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in names:
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "utf-8")
