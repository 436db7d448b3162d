"""Data sets as CVAT, Label Studio and Roboflow export them."""

import json

import numpy as np
import pytest

from uwdetect import InputError, load_dataset
from uwdetect.evaluation.metrics import score
from uwdetect.media.images import write_image
from uwdetect.prediction.result import Result

ROW = "0 0.3 0.5 0.4 0.5"
BOX = [10, 20, 50, 60]
MASK = {"iscrowd": 1, "segmentation": {"size": [80, 100], "counts": [820, 40]}}


def put(root, files):
    """Text, JSON or, for None, an image of 100 x 80."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(root / name, np.zeros((80, 100, 3), np.uint8))
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def coco(names, *changes):
    box = {"category_id": 1, "bbox": [10, 20, 40, 40]}
    return {
        "categories": [{"id": 1, "name": "fish"}],
        "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
        "annotations": [
            box | {"image_id": i} | change for i in range(len(names)) for change in changes or [{}]
        ],
    }


def voc(*objects):
    text = ""
    for box, more in objects or [(BOX, "")]:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        text += f"<object><name>fish</name><bndbox>{sides}</bndbox>{more}</object>"
    return f"<annotation>{text}</annotation>"


def counts(root, split="all"):
    return load_dataset(root, split).counts()


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [(90.0, [45, 10, 55, 70]), (180, [20, 35, 80, 45]), ("-30", [21.52, 20.67, 78.48, 59.33])],
)
@pytest.mark.parametrize("form", ["coco", "voc"])
def test_rotated_boxes(tmp_path, form, degrees, expected):
    pair = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    files = {
        "coco": {
            "a.json": coco(
                ["a.png"], {"bbox": [20, 35, 60, 10], "attributes": {"rotation": degrees}}
            )
        },
        "voc": {"a.xml": voc(([20, 35, 80, 45], f"<attributes>{pair}</attributes>"))},
    }
    (sample,) = load_dataset(put(tmp_path, {"a.png": None} | files[form]), "all")
    np.testing.assert_allclose(sample.boxes, [expected], atol=0.01)


@pytest.mark.parametrize("form", ["coco", "voc", "darknet", "ultralytics"])
def test_cvat_subsets_whose_frames_share_names(tmp_path, form):
    files = {}
    for subset, count in (("Train", 2), ("Validation", 3), ("default", 5)):
        stems = [f"frame_{number}" for number in range(count)]
        if form == "coco":
            files |= {f"images/{subset}/{stem}.png": None for stem in stems}
            files[f"annotations/instances_{subset}.json"] = coco([f"{s}.png" for s in stems])
        elif form == "voc":
            stems = [f"{subset[0]}{stem}" for stem in stems]
            files |= {f"JPEGImages/{stem}.png": None for stem in stems}
            files |= {f"Annotations/{stem}.xml": voc() for stem in stems}
            files[f"ImageSets/Main/{subset}.txt"] = "\n".join(stems)
        else:
            images = f"obj_{subset}_data" if form == "darknet" else f"images/{subset}"
            files |= {f"{images}/{stem}.png": None for stem in stems}
            files |= {f"{images.replace('images', 'labels')}/{stem}.txt": ROW for stem in stems}
            files[f"{subset}.txt"] = "\n".join(f"data/{images}/{stem}.png" for stem in stems)
            if form == "ultralytics":
                files["data.yaml"] = files.get("data.yaml", "") + f"{subset}: {subset}.txt\n"
    put(tmp_path, files)
    assert [counts(tmp_path, split)[1] for split in ("train", "val", "all")] == [7, 3, 10]


@pytest.mark.parametrize(
    ("image", "label"), [("récif 2", "r%C3%A9cif%202"), ("a%20b", "a b"), ("50%25", "50%25")]
)
def test_percent_encoded_names(tmp_path, image, label):
    put(tmp_path / "yolo", {f"images/{image}.png": None, f"labels/{label}.txt": ROW})
    put(tmp_path / "coco", {f"images/{image}.png": None, "result.json": coco([f"{label}.png"])})
    assert counts(tmp_path / "yolo") == counts(tmp_path / "coco") == [1, 1]


@pytest.mark.parametrize("config", [{}, {"data.yaml": "train: images"}])
def test_labels_that_match_no_image_are_the_cause_given(tmp_path, config):
    notes = {"categories": [{"id": 0, "name": "fish"}], "info": {}}
    files = {"images/a.png": None, "labels/0f1e2d3c-a.txt": ROW, "notes.json": notes}
    with pytest.raises(InputError, match=r"no label file has an image's name: .*0f1e2d3c-a\.txt"):
        load_dataset(put(tmp_path, files | {"classes.txt": "fish"} | config))


def test_roboflow_names_splits_that_it_did_not_export(tmp_path):
    files = {f"train/images/{stem}.png": None for stem in "abcdefghij"}
    files |= {f"train/labels/{stem}.txt": ROW for stem in "abcdefghij"}
    files["data.yaml"] = "train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    put(tmp_path, files)
    assert [counts(tmp_path, split)[0] for split in ("train", "val", "all")] == [8, 2, 10]
    (tmp_path / "val").mkdir()  # so the entry is a slip, and the split does exist
    with pytest.raises(InputError, match="valid/images does not exist"):
        load_dataset(tmp_path, "val")


@pytest.mark.parametrize("row", [f"{ROW} 7", f"{ROW} -1.0", "0 .1 .25 .5 .25 .5 .75 .1 .75 0"])
def test_a_track_number_ends_a_row(tmp_path, row):
    (sample,) = load_dataset(put(tmp_path, {"a.png": None, "a.txt": row}), "all")
    np.testing.assert_allclose(sample.boxes, [BOX], rtol=1e-6)


@pytest.mark.parametrize("folder", ["images", "frames", "images/default"])
def test_xml_above_the_images(tmp_path, folder):
    assert counts(put(tmp_path, {f"{folder}/a.png": None, "a.xml": voc()})) == [1, 1]


def test_previews_below_a_set_are_not_its_images(tmp_path):
    assert counts(put(tmp_path, {"a.png": None, "a.xml": voc(), "drawn/a.png": None})) == [1, 1]


@pytest.mark.parametrize(
    ("changes", "boxes"),
    [
        ([MASK], 1),
        ([{"bbox": [0, 0, 9, 9]}, MASK | {"attributes": {"occluded": False}}], 2),
        ([{"bbox": [0, 0, 9, 9]}, MASK], 1),  # as COCO itself has true crowds
    ],
)
def test_masks_marked_as_crowds(tmp_path, changes, boxes):
    assert counts(put(tmp_path, {"a.png": None, "a.json": coco(["a.png"], *changes)})) == [1, boxes]


def test_a_set_of_only_crowds_says_so(tmp_path):
    with pytest.raises(InputError, match="only crowd regions"):
        counts(put(tmp_path, {"a.png": None, "a.json": coco(["a.png"], {"iscrowd": 1})}))


@pytest.mark.parametrize("found", [[BOX], [[60, 5, 90, 30], BOX]])
def test_a_difficult_box_counts_neither_way(tmp_path, found):
    text = voc(([60, 5, 90, 30], "<difficult>1</difficult>"), (BOX, "<difficult>0</difficult>"))
    data = load_dataset(put(tmp_path, {"a.png": None, "a.xml": text}), "all")
    scores, labels = np.linspace(0.9, 0.8, len(found)), np.zeros(len(found), int)
    metrics = score(data, [Result(None, np.zeros((80, 100, 3)), np.array(found), scores, labels)])
    assert len(data[0].labels) == 2  # both are trained on
    assert (metrics.map50, metrics.precision, metrics.classes["fish"].boxes) == (1, 1, 1)
