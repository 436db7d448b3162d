import json

import cv2
import numpy as np
import pytest
from PIL import Image

from uwdetect import InputError, load_dataset
from uwdetect.media.images import read_image

BOX = [50, 30, 150, 50]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def image(path, orientation=1):
    """200 x 80 as stored, with `BOX` in white."""
    pixels, exif = np.zeros((80, 200), np.uint8), Image.Exif()
    pixels[30:50, 50:150], exif[0x112] = 255, orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)


def voc(box=BOX, size=(200, 80), name="echinus"):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return (
        f"<annotation><filename>other.jpg</filename>{stated}\n"
        f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>\n</annotation>"
    )


def voc_set(root, text, stem="a"):
    image(root / f"JPEGImages/{stem}.png")
    write(root / f"Annotations/{stem}.xml", text)
    return root


def coco(file_name="a.png", **changes):
    return {
        "images": [{"id": 0, "file_name": file_name, "width": 200, "height": 80}],
        "categories": [{"id": 10, "name": "echinus"}, {"id": 2, "name": "scallop"}],
        "annotations": [{"image_id": 0, "category_id": 10, "bbox": [50, 30, 100, 20]} | changes],
    }


def coco_set(root, content):
    image(root / "images/a.png")
    write(root / "a.json", content if isinstance(content, str | bytes) else json.dumps(content))
    return root


def assert_box(data, repair=None, box=BOX):
    (sample,) = data
    assert [data.names[label] for label in sample.labels] == ["echinus"]
    np.testing.assert_allclose(sample.boxes, [box], rtol=1e-6)
    assert [repair in what for what in data.repairs] == [True] if repair else not data.repairs


@pytest.mark.parametrize(
    ("text", "repair"),
    [
        (voc(size=None), None),
        (voc(size=(0, 0)), None),
        (voc(size=("", "")), None),
        (voc([" 50.0\n", "3e1", 150, 50], name="\n echinus "), None),
        (voc().encode("utf-16"), None),
        ("\ufeff" + voc().replace("\n", "\r\n"), None),
        (voc().replace("<name>", "<part><name>spine</name></part><name>"), None),
        (voc([150, 50, 50, 30]), "swapped"),
        (voc([100, 60, 300, 100], (400, 160)), "resized"),
        (voc().replace("</name>", "</name><difficult>1</difficult>"), "difficult"),
    ],
)
def test_voc_as_tools_write_it(tmp_path, text, repair):
    assert_box(load_dataset(voc_set(tmp_path, text)), repair)


def test_a_box_a_pixel_outside_is_clipped(tmp_path):
    data = load_dataset(voc_set(tmp_path, voc([-1, 30, 150, 81])))
    assert_box(data, "clipped", [0, 30, 150, 80])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_follow_exif_rotation_in_either_frame(tmp_path, orientation):
    path = voc_set(tmp_path, voc([50, 30, 100, 40])) / "JPEGImages/a.png"
    with Image.open(path) as stored:
        exif, pixels = stored.getexif(), np.array(stored)
    pixels[40:], pixels[:, 100:], exif[0x112] = 0, 0, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    x, y, width, height = cv2.boundingRect(read_image(path)[..., 0].copy())
    upright = [x, y, x + width, y + height]
    assert_box(load_dataset(tmp_path), "turned", upright)
    write(tmp_path / "Annotations/a.xml", voc(upright, (80, 200)))
    assert_box(load_dataset(tmp_path), None, upright)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (voc()[:-5], "line 3: not valid UTF-8 XML"),
        (voc(name="海胆").encode("gbk"), "line 2: not valid UTF-8 XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + voc(), "line 1: .*entities"),
        ("<annotations/>", "expected Pascal VOC's <annotation>"),
        (voc(name=""), "line 2: <object> has no <name>"),
        (voc().replace("bndbox", "robndbox"), "line 2: <object> has no <bndbox>"),
        (voc(["50,5", 30, 150, 50]), "line 2: .*write decimals with a point"),
        (voc(["nan", 30, 150, 50]), "line 2: .*far outside"),
        (voc([50, 30, 1500, 50]), "line 2: .*far outside the image of 200 x 80"),
        (voc([0.1, 0.1, 0.5, 0.5]), "line 2: .*expected pixels"),
        (voc(size=(200, "inf")), "line 2: drawn on an image of 200 x inf"),
        (voc(size=(80, 200)), "line 2: drawn on an image of 80 x 200, but .* is 200 x 80"),
    ],
)
def test_bad_voc_names_file_line_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"a\.xml.*{cause}"):
        load_dataset(voc_set(tmp_path, text))


def test_voc_image_sets_and_other_pictures(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2007"
    for stem, name in zip("abc", ("echinus", "Echinus", "diver"), strict=True):
        voc_set(root, voc(name=name), stem)
        image(root / f"SegmentationClass/{stem}.png")
    image(root / "Annotations/a.png")
    write(root / "ImageSets/Main/trainval.txt", "a\r\nb\r\nc")
    write(root / "ImageSets/Main/val.txt", "c")
    train, val = load_dataset(tmp_path), load_dataset(tmp_path, "val")
    assert train.names == val.names == ("diver", "echinus")
    assert [(s.path.stem, *s.labels) for s in (*train, *val)] == [("a", 1), ("b", 1), ("c", 0)]
    assert train.repairs == {"files left out, as they are in no labelled split": 4}


def test_a_stray_class_is_named_or_ignored(tmp_path):
    voc_set(voc_set(tmp_path, voc()), voc(name="waterweeds"), "b")
    write(tmp_path / "data.yaml", "names: [echinus]")
    with pytest.raises(InputError, match=r"b\.xml, line 2: 'waterweeds' is not one of"):
        load_dataset(tmp_path, "all")
    write(tmp_path / "data.yaml", "ignore: [waterweeds]")
    data = load_dataset(tmp_path, "all")
    assert data.names == ("echinus",) and data.repairs == {"boxes of ignored classes": 1}


@pytest.mark.parametrize(
    "content",
    [
        coco(),
        coco(r"C:\Users\name\images\A.PNG"),
        coco(image_id="0", category_id=10.0, bbox=["50", "30", "100", "20"]),
        coco(bbox=[], segmentation=[[50, 30, 150, 30, 60, 40], [70, 50, 80, 50, 80, 40]]),
        json.dumps(coco()).encode("utf-8-sig"),
    ],
)
def test_coco_as_tools_write_it(tmp_path, content):
    data = load_dataset(coco_set(tmp_path, content))
    assert data.names == ("scallop", "echinus")
    assert_box(data)
    assert_box(load_dataset(tmp_path / "a.json"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(coco())[:-9], r"a\.json, line 1, column \d+: not valid JSON"),
        ("[" * 100_000, r"a\.json: not valid"),
        ([{"bbox": BOX}], r"a\.json: expected COCO annotations"),
        (coco(image_id=7), r"annotations\[0\]: no image has the id 7"),
        (coco(category_id=1), r"annotations\[0\]: no category has the id 1"),
        (coco(bbox=[1, 2, 3]), r"annotations\[0\]: expected a bbox"),
        (coco(bbox=None), r"annotations\[0\]: expected a bbox"),
        (coco() | {"images": coco()["images"] * 2}, r"images\[1\]: the id 0 is used twice"),
        (coco("b.png"), r"b\.png: no such image, though .*a\.json lists it"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_coco_names_file_place_and_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(coco_set(tmp_path, content) / "a.json")


def test_crowds_are_not_targets(tmp_path):
    content = coco()
    content["annotations"] += coco(iscrowd=1, bbox=[0, 0, 100, 40])["annotations"]
    data = load_dataset(coco_set(tmp_path, content))
    assert_box(data, "crowd")
    assert data.relabelled(("echinus",))[0].crowds == [(0, (0, 0, 0.5, 0.5))]


def test_roboflows_parent_category_is_no_class(tmp_path):
    content = coco()
    for category in content["categories"]:
        category["supercategory"] = "animals"
    content["categories"].append({"id": 0, "name": "animals", "supercategory": "none"})
    assert load_dataset(coco_set(tmp_path, content)).names == ("scallop", "echinus")


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("annotations/instances_{}.json", "images/{}"),
        ("annotations/coco/instances_{}2017.json", "{}2017"),
        ("{}/_annotations.coco.json", "{}"),
    ],
)
def test_coco_splits_whose_images_share_names(tmp_path, file, folder):
    for split in ("train", "valid", "test"):
        image(tmp_path / folder.format(split) / "a.png")
        write(tmp_path / file.format(split), json.dumps(coco()))

    def found(path, split):
        (sample,) = load_dataset(tmp_path / path, split)
        return sample.path.parent.relative_to(tmp_path).as_posix()

    assert found("", "train") == found(file.format("valid"), "train") == folder.format("train")
    assert found("", "val") == found(file.format("train"), "val") == folder.format("valid")
    assert found("", "test") == found(file.format("test"), "val") == folder.format("test")
    write(tmp_path / "data.yaml", f"val: {file.format('train')}")
    assert found("", "val") == folder.format("train")


def test_a_file_that_holds_val_too_is_not_trained_on(tmp_path):
    image(tmp_path / "a.png")
    for name in ("trainval", "all", "val"):
        write(tmp_path / f"{name}.json", json.dumps(coco()))
    assert load_dataset(tmp_path, "val").repairs == {
        "files left out, as they are in no labelled split": 2
    }
    with pytest.raises(InputError, match="no 'train' split"):
        load_dataset(tmp_path)


def test_coco_images_that_are_ambiguous_or_unlisted(tmp_path):
    image(coco_set(tmp_path, coco()) / "images/b.png")
    assert_box(load_dataset(tmp_path), "does not list")
    image(tmp_path / "images/dive/a.png")
    with pytest.raises(InputError, match=r"a\.png could be"):
        load_dataset(tmp_path)
    assert load_dataset(coco_set(tmp_path, coco("dive/a.png")))[0].path.parent.name == "dive"
