"""Videos, cameras, and the files that predictions are saved in."""

import json
import os
import threading

import cv2
import numpy as np
import pytest

from mock_camera import camera as camera
from uwdetect import Detector, InputError, load_dataset
from uwdetect.images import read_image
from uwdetect.prediction import saving
from uwdetect.prediction.saving import Saver
from uwdetect.prediction.video import read_camera, read_video
from uwdetect.result import Result
from uwdetect.threads import ahead


@pytest.fixture(scope="module")
def detector(trained):
    return Detector.load(trained.best)


def write_video(path, frames):
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(os.fsencode(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, size)
    for frame in frames:
        writer.write(frame[..., ::-1])
    writer.release()
    return path


def save_results(results, names, folder):
    with Saver(folder, names) as saver:
        for result in results:
            saver.add(result)


def one_box(path=None):
    boxes = np.array([[10, 20, 30, 60]], np.float32)
    return Result(path, np.zeros((80, 100, 3), np.uint8), boxes, np.array([0.5]), np.array([1]))


@pytest.mark.parametrize("name", ["dive.avi", "海 %d:1.AVI", os.fsdecode(b"caf\xe9.avi")])
def test_a_video_gives_what_its_frames_give(detector, scenes, tmp_path, name):
    frames = [read_image(path) for path in sorted((scenes / "images/val").iterdir())]
    path = write_video(tmp_path / name, frames)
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
    assert len(drawn) == 6 and drawn[0][1].stream.fps == 10


def test_damaged_videos_are_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (10, 64, 64, 3), np.uint8)
    path = write_video(tmp_path / "dive.avi", noise)
    path.write_bytes(path.read_bytes()[:70_000])
    with pytest.warns(UserWarning, match=r"dive.avi: only \d of 10 frames"):
        list(read_video(path))
    path.write_bytes(b"lost")
    with pytest.raises(InputError, match=r"dive\.avi: not a video"):
        list(read_video(path))


def test_stopping_early_leaves_no_thread(detector, scenes, tmp_path):
    before = threading.active_count()
    path = write_video(tmp_path / "dive.avi", np.zeros((40, 32, 32, 3), np.uint8))
    for source in (path, scenes / "images/train"):
        results = detector.predict(source)
        next(results)
        results.close()
    assert threading.active_count() == before


def test_reading_ahead_is_bounded():
    items = iter(range(1000))
    assert next(ahead(str, items, threads=2)) == "0" and next(items) == 5


def test_a_camera_drops_stale_frames(detector, camera):
    results = detector.predict(0)
    for count, newest in ((1, 0), (20, 20), (1, 21)):
        camera.send(count)
        if newest:  # before the first result nothing reads
            camera.wait_until_read()
        result = next(results)
        assert result.frame.index == result.image[0, 0, 0] == newest
    camera.unplug()
    with pytest.raises(InputError, match="camera 0: stopped sending"):
        next(results)
    assert camera.released


def test_a_cameras_password_stays_private(camera):
    camera.opened = False
    with pytest.raises(InputError, match=r"^camera rov\.invalid: cannot be opened$"):
        next(read_camera("rtsp://diver:secret@rov.invalid/live?key=secret"))


def test_yolo_text_loads_as_a_data_set(tmp_path):
    with Saver(tmp_path, ["a", "海胆"], txt=True) as saver:
        saver.add(one_box())
    assert (tmp_path / "labels/image.txt").read_text() == "1 0.200000 0.500000 0.200000 0.500000\n"
    (tmp_path / "images").mkdir()
    (tmp_path / "image.jpg").rename(tmp_path / "images/image.jpg")
    data = load_dataset(tmp_path, "all")
    assert data.names == ("a", "海胆") and data[0].labels.tolist() == [1]


def test_no_picture_replaces_another(tmp_path):
    names = ["a.jpg", "A.png", "a-2.jpg", "é" * 125 + ".jpg", "é" * 125 + ".png"]
    save_results([one_box(tmp_path / name) for name in names], ["a", "b"], tmp_path)
    assert len({path.name.casefold() for path in tmp_path.glob("*.jpg")}) == len(names)


def test_a_failed_write_is_not_lost_in_its_thread(tmp_path, monkeypatch):
    def full(path, image):
        raise OSError("No space left on device")

    monkeypatch.setattr(saving, "write_image", full)
    with pytest.raises(OSError, match="No space"):
        save_results([one_box()], ["a", "b"], tmp_path)
