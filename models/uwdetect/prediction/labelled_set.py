"""What `predict --txt` writes: clean images with their boxes, to correct and to train on."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from uwdetect.common.files import with_parents
from uwdetect.common.threads import Behind
from uwdetect.media.images import write_image
from uwdetect.media.listing import is_image
from uwdetect.prediction.annotations import (
    label_studio_interface,
    label_studio_task,
    to_coco,
    yolo_text,
)
from uwdetect.prediction.result import Result


class LabelledSet:
    def __init__(self, folder: Path, names: Sequence[str], behind: Behind) -> None:
        self.folder, self.names, self._behind = folder, names, behind
        self._results: dict[str, Result] = {}  # by their images' paths under images/
        (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")
        # It keeps the readers to the clean images, and away from the painted ones.
        config = {"train": "images", "names": list(names)}
        (folder / "data.yaml").write_bytes(
            yaml.safe_dump(config, allow_unicode=True, sort_keys=False, encoding="utf-8")
        )

    def add(self, result: Result, name: str) -> None:
        """The image is a copy of a photo's file, or else a JPEG."""
        text = yolo_text(result.boxes / np.array(result.size * 2), result.labels)
        with_parents(self.folder / f"labels/{name}.txt").write_text(text)
        photo = result.path if result.path and is_image(result.path.name) else None
        file = name + (photo.suffix if photo else ".jpg")
        target = with_parents(self.folder / "images" / file)
        if photo:
            self._behind.do(shutil.copyfile, photo, target)
        else:
            self._behind.do(write_image, target, result.image)
        self._results[file] = result.without_pixels()

    def close(self) -> None:
        """Writes the same boxes as CVAT and Label Studio import them."""
        folder, results = self.folder / "import", self._results
        folder.mkdir()
        (folder / "cvat.json").write_text(json.dumps(to_coco(results.values(), list(results))))
        tasks = [label_studio_task(result, f"images/{file}") for file, result in results.items()]
        (folder / "label-studio.json").write_text(json.dumps(tasks))
        (folder / "label-studio.xml").write_bytes(label_studio_interface(self.names))
