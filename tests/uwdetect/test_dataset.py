import struct
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwdetect import InputError, load_dataset
from uwdetect.images import letterbox, read_image, write_image
from uwdetect.labels import read_labels

YAML = "train: images/train\nnames: [echinus, scallop]\n"
ROWS = "0 0.5 0.5 0.5 0.25\n1 0.25 0.25 0.1 0.1\n"
BOXES = [[50, 30, 150, 50], [40, 16, 60, 24]]


def make(root, rows=ROWS, config=YAML, images="images/train", labels="labels/train"):
    """A data set of one 200 x 80 image."""
    for folder in (images, labels):
        (root / folder).mkdir(parents=True, exist_ok=True)
    write_image(root / images / "a.png", np.zeros((80, 200, 3), np.uint8))
    for path, text in ((root / labels / "a.txt", rows), (root / "data.yaml", config)):
        if text is not None:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def assert_clean(data, names=("echinus", "scallop")):
    (sample,) = data
    assert data.names == names and data.repairs == {}
    assert sample.path.name == "a.png" and sample.labels.tolist() == [0, 1]
    np.testing.assert_allclose(sample.boxes, BOXES, rtol=1e-6)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        str.rstrip,
    ],
    ids=["clean", "bom", "crlf", "cr", "blank lines", "no final newline"],
)
def test_text_as_editors_save_it(tmp_path, save):
    make(tmp_path, save(ROWS), save(YAML))
    assert_clean(load_dataset(tmp_path))
    assert_clean(load_dataset(str(tmp_path / "data.yaml")))


def test_numbers_as_programs_write_them(tmp_path):
    assert_clean(load_dataset(make(tmp_path, "0.0\t.5  5e-1 0.50 +0.25\n1e0 .25 .25 .1 .1")))


@pytest.mark.parametrize(
    "entry",
    [
        "train: ../train/images",
        "train: /home/name/project/train/images",
        r"train: C:\Users\name\set\train\images",
        "path: ../datasets/elsewhere\ntrain: train/images",
        "path: train\ntrain: images",
        "train: [train/images]",
        "train: train.txt",
    ],
)
def test_paths_as_exports_write_them(tmp_path, entry):
    config = f"{entry}\nnc: 2\nnames:\n  1: scallop\n  0: echinus\n"
    root = make(tmp_path / "海 set", ROWS, config, "train/images", "train/labels")
    (root / "train.txt").write_text("./train/images/a.png\n")
    assert_clean(load_dataset(root))


def test_a_missing_split_is_not_replaced_by_another(tmp_path):
    make(tmp_path, config=YAML + "val: /elsewhere/valid/images")
    with pytest.raises(InputError, match="/elsewhere/valid/images does not exist"):
        load_dataset(tmp_path, "val")


def test_folder_without_yaml(tmp_path):
    make(tmp_path, config=None, images="valid/images", labels="valid/labels")
    (tmp_path / "valid/images/._a.png").write_bytes(b"resource fork")
    assert_clean(load_dataset(tmp_path, "val"), ("0", "1"))
    (tmp_path / "classes.txt").write_text("echinus\nscallop\n")
    assert_clean(load_dataset(tmp_path, "val"))


def test_names_stay_text(tmp_path):
    make(tmp_path, config="train: images/train\nnames: [no, 010]")
    assert_clean(load_dataset(tmp_path), ("no", "010"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"0 0.5 0.5 0.5", "expected 5 values"),
        (b"0,0.5,0.5,0.5,0.5", "expected 5 values"),
        (b"0 0,5 0,5 0,5 0,5", "write decimals with a point"),
        (b"echinus 0.5 0.5 0.5 0.5", "'echinus' is not a number"),
        (b"2 0.5 0.5 0.5 0.5", "class 2 is not a whole number from 0 to 1"),
        (b"0.5 0.5 0.5 0.5 0.5", "not a whole number"),
        (b"0 100 40 20 20", "expected fractions"),
        (b"0 nan 0.5 0.5 0.5", "expected fractions"),
        (b"0 0.5 0.5 -0.1 0.1", "negative"),
        (b"\xff\xfe0\x00", "not UTF-8"),
    ],
)
def test_bad_row_names_file_line_and_cause(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"a\.txt, line 4: .*{cause}"):
        load_dataset(make(tmp_path, ROWS.encode() + b"\n" + row))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "expected a data.yaml"),
        ("train: images/train\n\tnames: [a]", "line 2: not valid YAML"),
        ("names: [a, b]", "no 'train' entry"),
        ("train: images/train", "expected 'names'"),
        (YAML + "nc: 3", "'nc' is '3', but 'names' lists 2"),
        ("train: images/train\nnames: {1: a, 2: b}", "numbered from 0"),
        ("train: images/train\nnames: [a, a]", "2 classes are called 'a'"),
        (b"train: images/train\nnames: [\xe9toile, b]", "not UTF-8"),
    ],
)
def test_bad_yaml_names_file_and_cause(tmp_path, config, cause):
    with pytest.raises(InputError, match=rf"data\.yaml.*{cause}"):
        load_dataset(make(tmp_path, config=config))


def test_repairs_are_counted(tmp_path):
    make(tmp_path, "0 0.95 0.5 0.2 0.5\n1 0.5 0.5 0 0.1")
    write_image(tmp_path / "images/train/b.jpg", np.zeros((8, 8, 3), np.uint8))
    data = load_dataset(tmp_path)
    np.testing.assert_allclose(data[0].boxes, [[170, 20, 200, 60]])
    assert data[1].boxes.shape == (0, 4)
    assert list(data.repairs.values()) == [1, 1, 1]


def test_no_labels_at_all_is_an_error(tmp_path):
    with pytest.raises(InputError, match="has no boxes; expected label files such as"):
        load_dataset(make(tmp_path, rows=None))


def test_classes_are_matched_by_name(tmp_path):
    data = load_dataset(make(tmp_path))
    assert data.relabelled(("scallop", "starfish", "echinus"))[0].labels.tolist() == [2, 0]
    with pytest.raises(InputError, match="no class 'scallop'"):
        data.relabelled(("echinus",))


def test_boxes_are_in_the_upright_image(tmp_path):
    (make(tmp_path) / "images/train/a.png").unlink()
    jpeg = cv2.imencode(".jpg", np.zeros((200, 80, 3), np.uint8))[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)  # turn right
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (tmp_path / "images/train/a.jpg").write_bytes(jpeg[:2] + segment + jpeg[2:])
    np.testing.assert_allclose(load_dataset(tmp_path)[0].boxes, BOXES, rtol=1e-6)


@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_image_is_named(tmp_path, kept):
    path = tmp_path / "cut.jpg"
    write_image(path, np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.jpg: not an image, or a damaged one"):
        read_image(path)


@given(st.lists(st.tuples(st.integers(0, 2), *[st.floats(0, 1.25)] * 4), max_size=6))
def test_every_box_is_kept_inside_the_image_or_counted(tmp_path, rows):
    path, repairs = tmp_path / "a.txt", Counter()
    path.write_text("\n".join(" ".join(map(repr, row)) for row in rows))
    boxes, labels = read_labels(path, 3, repairs)
    assert len(boxes) == len(labels) == len(rows) - repairs["boxes dropped for having no area"]
    assert ((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, 2:] > boxes[:, :2]).all()


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([64, 320]))
def test_letterbox_maps_back_to_the_whole_image(height, width, size):
    padded, factors = letterbox(np.zeros((height, width, 3), np.uint8), size)
    assert max(padded.shape) == size and padded.shape[0] % 32 == padded.shape[1] % 32 == 0
    content = cv2.boundingRect((padded[..., 0] == 0).astype(np.uint8))
    np.testing.assert_allclose(content * factors, [0, 0, width, height], rtol=1e-6)


@pytest.mark.parametrize(
    ("folder", "split", "images", "classes"),
    [
        ("uodd", "val", 446, 3),
        ("aquarium", "train", 248, 7),
        ("formats/roboflow_aquarium_yolo", "val", 2, 7),
        ("formats/roboflow_aquarium_yolo", "test", 2, 7),
        ("formats/uodd_coco_and_yolo", "train", 5, 2),
    ],
)
def test_real_data(shared, folder, split, images, classes):
    data = load_dataset(shared / "data" / folder, split)
    assert (len(data), len(data.names)) == (images, classes)
