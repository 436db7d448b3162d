"""Reading annotations and images, and scoring detections."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from uwdetect.data.dataset import Dataset, Sample, load_dataset
from uwdetect.evaluation.metrics import score
from uwdetect.media.images import read_image, read_reduced, write_image
from uwdetect.media.resizing import fit
from uwdetect.prediction.result import Result

IMAGES, BOXES = 20_000, 8


def write_set(root, kind):
    (root / "images/train").mkdir(parents=True)
    (root / "labels/train").mkdir(parents=True)
    jpeg = cv2.imencode(".jpg", np.zeros((100, 100, 3), np.uint8))[1].tobytes()
    yolo = "".join(f"0 0.{n + 1} 0.5 0.1 0.1\n" for n in range(BOXES))
    sides = "<ymin>5</ymin><xmax>50</xmax><ymax>50</ymax>"
    voc = "".join(
        f"<object><name>a</name><bndbox><xmin>{n}</xmin>{sides}</bndbox></object>"
        for n in range(BOXES)
    )
    for i in range(IMAGES):
        (root / f"images/train/{i}.jpg").write_bytes(jpeg)
        if kind == "yolo":
            (root / f"labels/train/{i}.txt").write_text(yolo)
        elif kind == "voc":
            (root / f"labels/train/{i}.xml").write_text(f"<annotation>{voc}</annotation>")
    if kind == "coco":
        coco = {
            "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(IMAGES)],
            "categories": [{"id": 1, "name": "a"}],
            "annotations": [
                {"image_id": i, "category_id": 1, "bbox": [n, 5, 40, 40]}
                for i in range(IMAGES)
                for n in range(BOXES)
            ],
        }
        (root / "train.json").write_text(json.dumps(coco))


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco"])
def test_load_dataset(benchmark, tmp_path, kind):
    write_set(tmp_path, kind)
    assert len(benchmark.pedantic(load_dataset, (tmp_path, "all"), rounds=3)) == IMAGES


@pytest.mark.parametrize("reduced", [False, True], ids=["whole", "reduced"])
def test_4k_jpeg_to_320(benchmark, tmp_path, reduced):
    path, noise = tmp_path / "a.jpg", np.random.default_rng(0).integers(256, size=(270, 480, 3))
    write_image(path, fit(noise.astype(np.uint8), 3840))
    benchmark(lambda: fit(read_reduced(path, 320)[0] if reduced else read_image(path), 320))


def test_score_500_images(benchmark):
    rng, pixels = np.random.default_rng(0), np.zeros((400, 400, 3), np.uint8)

    def boxes(count):
        corners = rng.uniform(0, 300, (count, 2))
        return np.hstack([corners, corners + rng.uniform(30, 100, (count, 2))]).astype(np.float32)

    samples = [Sample(Path(), boxes(BOXES) / 400, rng.integers(3, size=BOXES)) for _ in range(500)]
    results = [
        Result(None, pixels, boxes(300), rng.random(300), rng.integers(3, size=300))
        for _ in samples
    ]
    benchmark(score, Dataset(Path(), ("a", "b", "c"), samples, {}), results)
