"""What users of other detectors expect to be able to give, and to do with a result."""

import csv
import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

from clips import write_clip
from detectors import seabed, square_finder
from uwdetect import InputError, Notice, load_dataset, to_coco
from uwdetect.media.draw import draw_boxes
from uwdetect.media.images import read_image, write_image

BOXES = [[10, 20, 30, 50], [70, 10, 100, 30]]
RGB = seabed(128, 96, BOXES)


@pytest.fixture(scope="module")
def detector():
    return square_finder()


@pytest.mark.parametrize(
    "source",
    [
        Image.fromarray(RGB),
        Image.fromarray(RGB).convert("RGBA"),
        torch.from_numpy(RGB),
        torch.from_numpy(RGB).permute(2, 0, 1),
        (torch.from_numpy(RGB).permute(2, 0, 1)[None] / 255).requires_grad_(),
        RGB / 255,
        RGB[None],
        RGB.astype(np.uint16) * 257,
        np.asfortranarray(RGB),
        np.dstack([RGB, RGB[..., 0]]),
    ],
    ids=range(10),
)
def test_any_form_of_an_image_gives_the_same_pixels(detector, source):
    (result,) = detector(source)
    np.testing.assert_array_equal(result.image, RGB)
    assert result.boxes.tolist() == BOXES


def test_grey_batches_and_bgr(detector):
    for grey in (
        RGB[..., 0],
        RGB[..., :1],
        Image.fromarray(RGB[..., 0]),
        torch.tensor(RGB[..., 0]),
    ):
        np.testing.assert_array_equal(detector(grey)[0].image, RGB[..., [0, 0, 0]])
    assert [len(result) for result in detector(np.stack([RGB, 0 * RGB, RGB]))] == [2, 0, 2]
    np.testing.assert_array_equal(detector(RGB[..., ::-1], bgr=True)[0].image, RGB)
    np.testing.assert_array_equal(detector(Image.fromarray(RGB), bgr=True)[0].image, RGB)


def test_a_pillow_image_is_turned_upright(detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    assert detector(Image.open(tmp_path / "a.png"))[0].size == (96, 128)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((8, 8, 8), np.uint8), "1, 3 or 4 channels"),
        (np.zeros((0, 8, 3), np.uint8), "1, 3 or 4 channels"),
        (np.zeros(8, np.uint8), "1, 3 or 4 channels"),
        (np.zeros((8, 8, 3), np.int64), "got int64"),
        (np.full((8, 8, 3), np.nan), "floats from 0 to 1"),
        ("nowhere/*.jpg", "no image or video matches"),
    ],
)
def test_what_is_no_image_is_refused(detector, source, cause):
    with pytest.raises(InputError, match=cause):
        detector(source)


def test_patterns(detector, tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("b.png", "a[1].png", "deep/c.png"):
        write_image(tmp_path / name, RGB)
    (tmp_path / "a.txt").touch()

    def found(pattern):
        return [result.path.name for result in detector(f"{tmp_path}/{pattern}")]

    assert found("*") == ["a[1].png", "b.png"] and found("**/c.*") == ["c.png"]
    assert found("a[1].png") == ["a[1].png"]


def test_classes_stride_and_batch(detector, tmp_path):
    for classes in ("RED", 0, ["red"], np.array([0])):
        assert detector(RGB, classes=classes)[0].counts == {"red": 1}
    with pytest.raises(InputError, match="one of red, =blue"):
        detector.predict(RGB, classes="green")
    clip = write_clip(tmp_path / "a.avi", [RGB] * 7, codec="ffv1")
    assert [result.frame.index for result in detector(clip, stride=3, batch=2)] == [0, 3, 6]


def test_a_limit_that_is_reached_is_said(detector):
    with pytest.warns(Notice, match="limit of 1 detections") as notices:
        assert [len(result) for result in detector([RGB, RGB], max_detections=1)] == [1, 1]
    assert len(notices) == 1


def test_a_result_reads_draws_and_converts(detector, tmp_path):
    (result,) = detector(RGB)
    assert repr(result) == "<image, 128x96: 1 red, 1 =blue()>"
    assert cv2.imdecode(np.frombuffer(result._repr_jpeg_(), np.uint8), 1).shape == (480, 640, 3)
    result.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), result.draw())
    table = result.to_pandas()
    assert table["class"].tolist() == ["red", "=blue()"] and table["bottom"].tolist() == [50, 30]

    (tmp_path / "a.json").write_text(json.dumps(to_coco([result])))
    truth = COCO(tmp_path / "a.json")
    assert truth.loadRes(result.to_coco()).anns[2]["bbox"] == [70, 10, 30, 20]
    assert truth.cats[truth.anns[2]["category_id"]]["name"] == "=blue()"


def test_python_saves_what_the_command_does(detector, tmp_path):
    write_image(tmp_path / "a b.png", RGB)
    write_clip(tmp_path / "dive.avi", [RGB] * 2, codec="ffv1")
    out = tmp_path / "out"
    results = detector.predict(tmp_path, out=out, txt=True)  # without being iterated over
    with (out / "detections.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["frame"], row["class"]) for row in rows[1:3]] == [("", "'=blue()"), ("0", "red")]
    np.testing.assert_array_equal(next(results).image, RGB)

    assert load_dataset(out, "all").counts() == [3, 6]
    coco = COCO(out / "import/cvat.json")
    assert all((out / "images" / image["file_name"]).is_file() for image in coco.imgs.values())
    task = json.loads((out / "import/label-studio.json").read_text())[0]
    assert task["data"]["image"].endswith("?d=images/a%20b.png")
    box = task["predictions"][0]["result"][0]["value"]
    assert (box["x"], box["height"]) == pytest.approx((100 * 10 / 128, 100 * 30 / 96))
    labels = ElementTree.parse(out / "import/label-studio.xml").iter("Label")
    assert tuple(label.get("value") for label in labels) == detector.names


def test_no_caption_or_line_hides_a_small_animal():
    corners = np.mgrid[20:2000:30, 20:400:30].reshape(2, -1).T
    boxes, image = np.hstack([corners, corners + 12]), np.zeros((2160, 3840, 3), np.uint8)
    labels = np.zeros(len(boxes), int)
    picture = draw_boxes(image, boxes, labels, ["holothurian"], np.ones(len(boxes)))
    assert not any(picture[y + 1 : y + 11, x + 1 : x + 11].any() for x, y in corners)
    assert picture[19, 19].any()


def test_completing_adds_only_what_training_labels_lack(detector, tmp_path):
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (tmp_path / "set" / kind / split).mkdir(parents=True)
        write_image(tmp_path / f"set/images/{split}/a.png", RGB if split == "train" else RGB[::-1])
        (tmp_path / f"set/labels/{split}/a.txt").write_text("1 0.16 0.36 0.16 0.3")
    (tmp_path / "set/classes.txt").write_text("\n".join(detector.names))
    folder = detector.complete(tmp_path / "set", out=tmp_path / "completed")
    (train,), (val,) = (load_dataset(folder, split) for split in ("train", "val"))
    assert train.labels.tolist() == [1, 1] and val.labels.tolist() == [1]
    np.testing.assert_allclose(train.boxes[1], BOXES[1], atol=0.01)
    assert "1 training boxes are model-labelled" in (folder / "data.yaml").read_text()
    folder = detector.complete(tmp_path / "set", classes=0, out=tmp_path / "of another class")
    assert load_dataset(folder, "train")[0].labels.tolist() == [1]
