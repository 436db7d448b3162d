"""Reading video files, whole and damaged, and writing them."""

import resource
import signal
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from clips import frame_times, noise, write_clip
from uwdetect import InputError
from uwdetect.video import reading
from uwdetect.video.reading import read_video
from uwdetect.video.writing import VideoFile

FRAMES = 60
KINDS = {
    "front.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {},
    "live.mkv": {"live": "1"},
    "a.webm": {},
    "a.avi": {},
    "h264.avi": {"codec": "libx264"},
    "a.ts": {},
    "a.m2ts": {},
    "a.flv": {},
    "a.mpg": {},
    "a.wmv": {},
}


@pytest.fixture(scope="module", params=KINDS)
def whole(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / request.param
    return write_clip(path, noise(FRAMES), **KINDS[request.param])


@pytest.fixture(params=[1, 4], ids="{} threads".format)
def _threads(request, monkeypatch):
    monkeypatch.setattr(reading, "DECODING_THREADS", request.param)


def read_damaged(path, content, cause):
    path.write_bytes(content)
    places = []
    with pytest.raises(InputError, match=rf"{path.name}: .*{cause}") as error:
        for _, place in read_video(path):
            places.append(place)
    assert f"read {len(places)} " in str(error.value)
    return places


@pytest.mark.usefixtures("_threads")
def test_a_whole_file_gives_every_frame(whole):
    places = [place for _, place in read_video(whole)]
    assert [place.index for place in places] == list(range(FRAMES))
    assert places[0].seconds == 0 and places[-1].seconds == pytest.approx(59 / 25, abs=0.05)


@pytest.mark.parametrize("missing", [1, 7, 300, 9001])
def test_a_file_cut_short_by_any_amount_is_named(whole, tmp_path, missing):
    assert len(read_damaged(tmp_path / whole.name, whole.read_bytes()[:-missing], "cut short")) > 20


@pytest.mark.usefixtures("_threads")
def test_reading_goes_on_past_damage(whole, tmp_path):
    if whole.suffix == ".wmv":
        pytest.skip("a WMV file has no way to tell that packets are missing")
    data = whole.read_bytes()
    at, length = len(data) * 2 // 9, len(data) // 20
    places = read_damaged(
        tmp_path / whole.name, data[:at] + bytes(length) + data[at + length :], "damaged"
    )
    assert len(places) >= 45 and places[-1].seconds > 2


def test_lost_frames_keep_their_numbers(tmp_path):
    data = write_clip(tmp_path / "a.mp4", noise(FRAMES), movflags="faststart").read_bytes()
    places = read_damaged(tmp_path / "a.mp4", data[:30000] + bytes(9000) + data[39000:], "its 60")
    assert len(places) < FRAMES and all(p.index == round(p.seconds * 25) for p in places)


@pytest.mark.usefixtures("_threads")
def test_damage_in_the_last_frame_is_noticed(tmp_path):
    data = write_clip(tmp_path / "a.mp4", noise(FRAMES), movflags="faststart").read_bytes()
    read_damaged(tmp_path / "a.mp4", data[:-3000] + bytes(3000), "damaged")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("trailer", [bytes(5000), b"a camera's own notes" * 99])
def test_data_after_the_end_is_no_damage(tmp_path, name, trailer):
    path = write_clip(tmp_path / name, noise(12))
    path.write_bytes(path.read_bytes() + trailer)
    assert len(list(read_video(path))) == 12


def test_a_long_run_of_other_packets_is_no_end(tmp_path):
    path = write_clip(tmp_path / "a.mkv", noise(4), ticks=[0, 1, 3000, 3001], sound=125)
    assert [place.seconds for _, place in read_video(path)] == [0, 0.04, 120, 120.04]


def test_joined_recordings_play_one_after_the_other(tmp_path):
    path = write_clip(tmp_path / "a.ts", noise(30))
    path.write_bytes(path.read_bytes() * 2)
    assert [place.seconds for _, place in read_video(path)] == [i / 25 for i in range(60)]


@pytest.mark.parametrize(
    ("keep", "cause"), [(slice(4, 8), "not a video"), (slice(9000), "cut short, so that none")]
)
def test_a_file_without_any_frame(tmp_path, keep, cause):
    path = write_clip(tmp_path / "a.mp4", noise(20))
    path.write_bytes(path.read_bytes()[keep])
    with pytest.raises(InputError, match=rf"a\.mp4: {cause}"):
        list(read_video(path))


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_frames_are_turned_upright(tmp_path, degrees):
    frames = noise(1)
    path = write_clip(tmp_path / "a.mkv", frames, codec="ffv1", rotation=degrees)
    np.testing.assert_array_equal(next(read_video(path))[0], np.rot90(frames[0], degrees // 90))


def copy(source, target, change=lambda image: image):
    frames = list(read_video(source))
    file = VideoFile(target, frames[0][1].stream)
    try:
        for image, place in frames:
            file.write(change(image), place)
    finally:
        file.close()
    return target


@pytest.mark.parametrize(
    ("rate", "ticks"),
    [
        (25, [*range(10), *range(10, 90, 4)]),
        (120, [*range(15), *range(16, 31)]),
        (Fraction(30000, 1001), range(30)),
        (Fraction(240000, 1001), range(30)),
        (2000, range(30)),
        (Fraction(1, 10), range(30)),
    ],
)
def test_the_output_keeps_the_timing(tmp_path, rate, ticks):
    source = write_clip(tmp_path / "a.mp4", noise(30), rate, ticks)
    expected = [float(tick / rate) for tick in ticks]
    assert frame_times(copy(source, tmp_path / "b.mp4")) == pytest.approx(expected, abs=1e-5)


def test_the_output_is_what_browsers_play_in_the_right_colours(tmp_path):
    picture = cv2.resize(noise(1, 2, 2)[0], (65, 49))
    out = copy(write_clip(tmp_path / "a.mp4", noise(3)), tmp_path / "b.mp4", lambda _: picture)
    with av.open(out) as file:
        decoder = file.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt, decoder.width) == ("h264", "yuv420p", 66)
    assert out.read_bytes().index(b"moov") < out.read_bytes().index(b"mdat")
    assert np.abs(next(read_video(out))[0][:49, :65] - picture.astype(int)).mean() < 3


@pytest.mark.parametrize("share", [0.001, 0.5, 0.995])
def test_a_write_that_fails_at_any_point_is_an_error(tmp_path, share):
    source = write_clip(tmp_path / "a.mp4", noise(40))
    size = copy(source, tmp_path / "whole.mp4").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # as Python sets it
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
    try:
        with pytest.raises(OSError, match=r"b\.mp4: could not be written"):
            copy(source, tmp_path / "b.mp4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
