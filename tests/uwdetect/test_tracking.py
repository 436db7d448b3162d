import csv
import signal

import numpy as np
import pytest

from clips import frame_times, write_clip
from detectors import SquareFinder, seabed, square_finder
from uwdetect import InputError
from uwdetect.media.images import read_image, write_image

pytest.importorskip("trackers")

BOXES = [[40 + 45 * i, 15 + 37 * (i % 3), 56 + 45 * i, 31 + 37 * (i % 3)] for i in range(15)]
STRIP = seabed(800, 128, BOXES)
PANS = {
    "steady": np.arange(0, 608, 8),
    # Faster than an animal is wide, so that only the camera's motion can match its boxes.
    "jerky, with a stop": np.cumsum([0, *[3, 20, 6, 18] * 5, *[0] * 20, *[18, 2, 20] * 9]),
}


def pan(path, offsets):
    return write_clip(path, [STRIP[:, x : x + 192] for x in offsets], 10, codec="ffv1")


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("offsets", PANS.values(), ids=PANS)
def test_each_animal_counts_once(offsets, tmp_path):
    survey = square_finder().track(pan(tmp_path / "dive.avi", offsets), out=tmp_path / "out")
    assert survey.counts == {"red": 8, "=blue()": 7}
    rows = rows_of(survey.folder / "tracks.csv")
    assert [row["animal"] for row in rows] == [str(number) for number in range(1, 16)]
    last = max(rows, key=lambda row: float(row["first_seconds"]))
    enters = np.argmax(offsets + 192 > BOXES[-1][0]) / 10
    assert float(last["first_seconds"]) == pytest.approx(enters, abs=0.35)
    counts = [(row["class"], row["animals"]) for row in rows_of(survey.folder / "counts.csv")]
    assert counts == [("red", "8"), ("'=blue()", "7")]
    assert len(frame_times(survey.folder / "dive.mp4")) == len(offsets)
    assert read_image(survey.folder / "animals.jpg").shape == (332, 1588, 3)
    assert read_image(survey.folder / "sightings.png").size


class Unsteady(SquareFinder):
    """It misses every fifth frame. Blue is faint, but for one frame in seven."""

    calls = 0

    def _find(self, image, thresholds):
        self.calls += 1
        found = super()._find(image, thresholds)
        found.scores[found.labels == 1] = 0.15 if self.calls % 7 else 0.8
        return found.where(slice(None if self.calls % 5 else 0))


def test_misses_split_no_track_and_flickers_make_none(tmp_path):
    video = pan(tmp_path / "dive.avi", PANS["steady"])
    assert square_finder(Unsteady()).track(video, out=tmp_path / "a").counts == {"red": 8}


def test_videos_are_counted_apart_and_photos_are_refused(tmp_path):
    for name in ("a.avi", "a.mkv"):
        pan(tmp_path / name, PANS["steady"][:20])
    write_image(tmp_path / "b.png", STRIP)
    detector = square_finder()
    survey = detector.track(tmp_path, classes="red", stride=2, pictures=False, out=tmp_path / "out")
    assert [animal.video for animal in survey.animals] == ["a"] * 3 + ["a-2"] * 3
    with pytest.raises(InputError, match="needs a video or a camera"):
        detector.track(tmp_path / "b.png", out=tmp_path / "no")


class Stopped(SquareFinder):
    calls = 0

    def _find(self, image, thresholds):
        self.calls += 1
        if self.calls == 10:
            signal.raise_signal(signal.SIGINT)
        return super()._find(image, thresholds)


@pytest.mark.usefixtures("_default_signals")
def test_a_stop_or_damage_loses_nothing_that_was_seen(tmp_path):
    video = pan(tmp_path / "dive.avi", PANS["steady"])
    with pytest.raises(KeyboardInterrupt):
        square_finder(Stopped()).track(video, out=tmp_path / "stopped")
    assert len(rows_of(tmp_path / "stopped/tracks.csv")) == 5
    assert len(frame_times(tmp_path / "stopped/dive.mp4")) == 9

    video.write_bytes(video.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        square_finder().track(video, out=tmp_path / "cut")
    assert len(rows_of(tmp_path / "cut/tracks.csv")) == 15
