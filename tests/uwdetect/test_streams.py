"""Folders and videos as sources, and the files that predictions are saved in."""

import json
import os
import threading

import numpy as np
import pytest

from clips import noise, write_clip
from uwdetect import Detector, InputError, load_dataset
from uwdetect.common.threads import ahead
from uwdetect.media.images import read_image, write_image
from uwdetect.prediction.result import Result
from uwdetect.prediction.saving import Outputs, Saver
from uwdetect.video.reading import read_video


@pytest.fixture(scope="module")
def detector(trained):
    return Detector.load(trained.best)


def save_results(results, names, folder):
    with Saver(folder, names, Outputs()) as saver:
        for result in results:
            saver.add(result)


def one_box(path=None):
    boxes = np.array([[10, 20, 30, 60]], np.float32)
    return Result(
        path,
        np.zeros((80, 100, 3), np.uint8),
        boxes,
        np.array([0.5]),
        np.array([1]),
        names=("no", "海胆"),
    )


@pytest.mark.parametrize("name", ["dive.avi", "海 %d:1.AVI", os.fsdecode(b"caf\xe9.avi")])
def test_a_video_gives_what_its_frames_give(detector, scenes, tmp_path, name):
    frames = [read_image(path) for path in sorted((scenes / "images/val").iterdir())]
    path = write_clip(tmp_path / name, frames, 10, codec="ffv1")
    results = list(detector.predict(tmp_path, 0.1))
    for i, (found, expected) in enumerate(zip(results, detector.predict(frames, 0.1), strict=True)):
        assert (found.path, found.frame.index) == (path, i)
        assert found.frame.seconds == pytest.approx(i / 10)
        np.testing.assert_array_equal(found.boxes, expected.boxes)

    save_results([*results, *detector.predict(path)], detector.names, tmp_path)
    lines = [json.loads(x) for x in (tmp_path / "detections.jsonl").read_text().splitlines()]
    assert [line["frame"] for line in lines] == [*range(6), *range(6)]
    assert lines[0]["picture"] != lines[6]["picture"]
    drawn = list(read_video(tmp_path / lines[0]["picture"]))
    assert len(drawn) == 6 and drawn[0][1].stream.rate == 10


def test_the_frames_before_an_error_are_not_lost(detector, tmp_path):
    path = write_clip(tmp_path / "dive.avi", noise(10))
    path.write_bytes(path.read_bytes()[:-1])
    results, errors = [], []
    with pytest.raises(InputError, match=r"dive\.avi: cut short"):
        results.extend(detector.predict(path))
    assert len(results) == 10
    assert len(list(detector.predict([path, path], on_error=errors.append))) == 20
    assert len(errors) == 2


def test_a_folder_gives_each_photo_below_it_once(detector, tmp_path):
    wanted = ["a.png", "dive/a.png", "dive/deep/b.png"]
    for name in [*wanted, "runs/predict/a.png", "runs/predict/heat/a.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_image(tmp_path / name, noise(1)[0])
    (tmp_path / "runs/predict/detections.jsonl").touch()
    (tmp_path / "a-link").symlink_to("dive")
    assert [r.path for r in detector.predict(tmp_path)] == [tmp_path / name for name in wanted]


def test_stopping_early_leaves_no_thread(detector, scenes, tmp_path):
    before = threading.active_count()
    path = write_clip(tmp_path / "dive.avi", noise(40))
    for source in (path, scenes / "images/train"):
        results = detector.predict(source)
        next(results)
        results.close()
    assert threading.active_count() == before


def test_reading_ahead_is_bounded():
    items = iter(range(1000))
    assert next(ahead(str, items, threads=2)) == "0" and next(items) == 5


def test_yolo_text_loads_as_a_data_set(tmp_path):
    with Saver(tmp_path, ["no", "海胆"], Outputs(txt=True)) as saver:
        saver.add(one_box())
    assert (tmp_path / "labels/image.txt").read_text() == "1 0.200000 0.500000 0.200000 0.500000\n"
    data = load_dataset(tmp_path, "all")
    assert data.names == ("no", "海胆") and data[0].labels.tolist() == [1]


def test_no_picture_replaces_another(tmp_path):
    names = ["a.jpg", "A.png", "a-2.jpg", "é" * 125 + ".jpg", "é" * 125 + ".png"]
    save_results([one_box(tmp_path / name) for name in names], ["a", "b"], tmp_path)
    assert len({path.name.casefold() for path in tmp_path.glob("*.jpg")}) == len(names)


def test_a_failed_write_is_not_lost_in_its_thread(tmp_path, monkeypatch):
    def full(path, image):
        raise OSError("No space left on device")

    monkeypatch.setattr(Result, "save", full)
    with pytest.raises(OSError, match="No space"):
        save_results([one_box()], ["a", "b"], tmp_path)
