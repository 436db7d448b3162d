import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwdetect import InputError, load_dataset
from uwdetect.media.images import write_image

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
        (b"0 0.5 0.5 0.5 0.5 0.9", "expected 5 values"),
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
        ("val: images/train\nnames: [a, b]", "no 'train' split; it has val"),
        ("train: images/train\nnames: a, b", "expected 'names'"),
        ("train: {a: b}", "expected 'train' to be a path"),
        (YAML + "rename: [a]", "expected 'rename'"),
        ("train: images/train\nignore: [weeds]", "'ignore' has 'weeds', which is no class"),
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


def test_names_match_loosely_and_a_class_without_boxes_is_no_obstacle(tmp_path):
    data = load_dataset(make(tmp_path, config="train: images/train\nnames: [Sea Urchin, b, c]"))
    assert data.relabelled(("B", "sea_urchin"))[0].labels.tolist() == [1, 0]


def test_rename_and_ignore_from_a_yaml_outside_the_set(tmp_path):
    make(tmp_path / "set", ROWS + "2 .5 .5 .1 .1\n3 .5 .5 .1 .1", config=None)
    config = "path: set\nnames: [urchin, weeds, b, echinus]\nrename: {urchin: echinus}\n"
    (tmp_path / "mine.yaml").write_text(config + "ignore: [weeds]")
    data = load_dataset(tmp_path / "mine.yaml")
    assert data.names == ("echinus", "b") and data[0].labels.tolist() == [0, 1, 0]
    assert data.repairs == {"boxes of ignored classes": 1}


def test_polygons_and_keypoints(tmp_path):
    polygons = "0 .25 .375 .75 .5 .5 .625\n1 .2 .2 .3 .2 .3 .3 .2 .3"
    data = load_dataset(make(tmp_path, polygons))
    np.testing.assert_allclose(data[0].boxes, BOXES, rtol=1e-6)
    assert data.repairs == {"polygons read as their bounding boxes": 2}
    make(tmp_path, ROWS.replace("\n", " 0.1 0.9\n"), YAML + "kpt_shape: [1, 2]")
    assert_clean(load_dataset(tmp_path))


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("", ""),
        ("", "labels"),
        ("frames", "labels"),
        ("Images", "Labels"),
        ("train-image", "train-box"),
        ("obj_train_data", "obj_train_data"),
        ("images/train2017/dive 1", "labels/train2017/dive 1"),
        ("images/train", "labels"),
    ],
)
def test_folder_layouts(tmp_path, images, labels):
    make(tmp_path, config=None, images=images, labels=labels)
    (tmp_path / labels / "classes.txt").write_text("echinus\nscallop")
    for stray in ("Thumbs.db", "._a.txt", "__MACOSX/a.png", ".ipynb_checkpoints/a.png"):
        (tmp_path / images / stray).parent.mkdir(exist_ok=True)
        (tmp_path / images / stray).write_bytes(b"\xff")
    assert_clean(load_dataset(tmp_path))


def test_file_names_as_other_systems_spell_them(tmp_path):
    make(tmp_path)
    (tmp_path / "images/train/a.png").rename(tmp_path / "images/train/\u00c9toile.v2.PNG")
    (tmp_path / "labels/train/a.txt").rename(tmp_path / "labels/train/e\u0301toile.v2.TXT")
    assert load_dataset(tmp_path)[0].labels.tolist() == [0, 1]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path / "real", config=None)
    root = tmp_path / "set"
    root.mkdir()
    for name in ("images", "labels"):
        (root / name).symlink_to(tmp_path / "real" / name)
    (root / "loop").symlink_to(root)
    assert_clean(load_dataset(root), ("0", "1"))


@pytest.mark.parametrize("config", [YAML, None])
def test_a_label_file_without_an_image_is_counted(tmp_path, config):
    (make(tmp_path, config=config) / "labels/train/dive").mkdir()
    for name in ("b.txt", "dive/a.txt"):
        (tmp_path / "labels/train" / name).write_text(ROWS)
    expected = {"annotation files left out, as they have no image": 2}
    assert load_dataset(tmp_path).repairs == expected


def test_an_edit_is_seen_and_nothing_is_written(tmp_path):
    before = sorted(make(tmp_path).rglob("*"))
    assert_clean(load_dataset(tmp_path))
    assert len(load_dataset(make(tmp_path, "0 .5 .5 .1 .1"))[0].labels) == 1
    assert sorted(tmp_path.rglob("*")) == before


def test_a_label_file_past_the_limit_is_refused(tmp_path):
    with (make(tmp_path) / "labels/train/a.txt").open("wb") as file:
        file.truncate(33 << 20)
    with pytest.raises(InputError, match=r"a\.txt: larger than the limit of 32 MiB"):
        load_dataset(tmp_path)


def unsplit(root, stems):
    for stem in stems:
        (root / stem).parent.mkdir(parents=True, exist_ok=True)
        write_image(root / f"{stem}.png", np.zeros((4, 4, 3), np.uint8))
        (root / f"{stem}.txt").write_text(ROWS)
    return root


def stems(path, split):
    return [sample.path.stem for sample in load_dataset(path, split)]


def test_results_inside_the_set_are_not_taken_for_data(tmp_path):
    (unsplit(tmp_path, "abcde") / "runs/train").mkdir(parents=True)
    write_image(tmp_path / "runs/train/curves.png", np.zeros((4, 4, 3), np.uint8))
    (unsplit(tmp_path / "runs/predict", ["images/a"]) / "detections.jsonl").touch()
    assert stems(tmp_path, "all") == list("abcde") and len(stems(tmp_path, "train")) == 4


def test_a_split_with_a_name_of_ones_own(tmp_path):
    assert_clean(load_dataset(make(tmp_path, config=YAML + "night: images/train"), "night"))
    assert stems(unsplit(tmp_path / "set", ["train/a", "night/b"]), "night") == ["b"]


def test_a_val_folder_without_labels_is_not_done_without(tmp_path):
    unsplit(tmp_path, ["images/train/a", "images/train/test", "images/val/c"])
    (tmp_path / "images/val/c.txt").unlink()
    assert stems(tmp_path, "train") == ["a", "test"]
    with pytest.raises(InputError, match="'val' split has no boxes"):
        load_dataset(tmp_path, "val")


def test_darknet_lists(tmp_path):
    unsplit(tmp_path, ["obj/a", "obj/b", "obj/test"])
    (tmp_path / "train.txt").write_text("data/obj/a.png\ndata/obj/test.png")
    (tmp_path / "valid.txt").write_text(r"C:\data\obj\b.png")
    assert (stems(tmp_path, "train"), stems(tmp_path, "val")) == (["a", "test"], ["b"])


@given(st.lists(st.tuples(st.integers(0, 1), *[st.floats(0, 1.25)] * 4), max_size=6))
def test_every_box_is_kept_inside_the_image_or_counted(tmp_path, rows):
    data = load_dataset(make(tmp_path, ROWS + "\n".join(" ".join(map(repr, r)) for r in rows)))
    dropped = sum(count for what, count in data.repairs.items() if "dropped" in what)
    boxes = data[0].fractions
    assert len(boxes) == len(data[0].labels) == 2 + len(rows) - dropped
    assert ((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, 2:] > boxes[:, :2]).all()


@pytest.mark.parametrize(
    ("folder", "split", "images", "classes"),
    [
        ("uodd", "val", 446, 3),
        ("aquarium", "train", 248, 7),
        ("formats/roboflow_aquarium_yolo", "val", 2, 7),
        ("formats/roboflow_aquarium_yolo", "test", 2, 7),
        ("formats/uodd_coco_and_yolo", "train", 4, 3),
        ("formats/uodd_coco_and_yolo/annotations/coco/instances_test.json", "val", 2, 3),
        ("formats/ruie_voc_labelimg", "all", 5, 3),
        ("formats/urpc2020_voc_original", "all", 2, 2),
    ],
)
def test_real_data(shared, folder, split, images, classes):
    data = load_dataset(shared / "data" / folder, split)
    assert (len(data), len(data.names)) == (images, classes)


def test_real_coco_and_yolo_files_agree(shared, tmp_path):
    root = shared / "data/formats/uodd_coco_and_yolo"
    (tmp_path / "yolo.yaml").write_text(f"path: {root}\nnames: [0B, 1B, 2B]")
    for coco, yolo in zip(load_dataset(root), load_dataset(tmp_path / "yolo.yaml"), strict=True):
        assert coco.path == yolo.path and coco.labels.tolist() == yolo.labels.tolist()
        np.testing.assert_allclose(coco.boxes, yolo.boxes, atol=1.01)  # its YOLO counts from 1
