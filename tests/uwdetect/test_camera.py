import socket
import threading
import traceback
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clips import noise, write_clip
from mock_camera import camera as camera
from uwdetect import Detector, InputError
from uwdetect.prediction.sources import expand
from uwdetect.video import camera as camera_module
from uwdetect.video.address import parse_address
from uwdetect.video.camera import read_camera


@pytest.fixture(scope="module")
def detector():
    return Detector.load("suyolo-uodd", device="cpu")


def test_a_camera_drops_stale_frames_and_survives_bad_ones(detector, camera):
    results = detector.predict(0, size=64)
    for count, newest in ((1, 0), (20, 20), (1, 21)):
        camera.send_junk()
        camera.send(count)
        if newest:  # before the first result nothing reads
            camera.wait_until_read()
        result = next(results)
        assert result.frame.index == result.image[0, 0, 0] == newest
        assert result.frame.seconds == pytest.approx(newest / 25)
    camera.unplug()
    with pytest.raises(InputError, match="camera 0: stopped sending"):
        next(results)
    assert camera.released


def test_a_network_stream_that_loses_packets(tmp_path, monkeypatch):
    monkeypatch.setattr(camera_module, "SILENCE_SECONDS", 2.0)
    data = write_clip(tmp_path / "a.ts", noise(250, 32, 32)).read_bytes()
    pieces = [data[at : at + 1316] for at in range(0, len(data), 1316)]
    del pieces[-60:-55]
    done = threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            while not done.is_set():
                for piece in pieces:
                    sender.sendto(piece, address)
                    done.wait(0.001)

    sender = threading.Thread(target=send)
    sender.start()
    frames = read_camera(parse_address("udp://{}:{}".format(*address)))
    try:
        assert next(place for _, place in frames if place.index > 500).stream.live
    finally:
        done.set()
        sender.join()
    with pytest.raises(InputError, match=r"^camera 127\.0\.0\.1: stopped sending frames$"):
        list(frames)


@given(st.text("/?#@:[]% é\\&-", min_size=1, max_size=4), st.sampled_from(["rtsp", "RTSP"]))
def test_any_password_reaches_the_camera_and_no_name(symbols, scheme):
    password = f"Xq{symbols}Zw"
    address = parse_address(f"{scheme}://admin:{password}@10.0.0.2:554/live")
    assert address.host in ("10.0.0.2", None) and "Xq" not in repr(address)
    login, _, rest = address.url.removeprefix("rtsp://").rpartition("@")
    assert rest == "10.0.0.2:554/live" and not set("/?#") & set(login)
    assert password in (login[6:], unquote(login[6:]))


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://10.0.0.2/user=admin&password=Xq@Zw&channel=1",
        "rtsp://admin:Xq@Zw.1/x@10.0.0.2/live",
    ],
)
def test_an_ambiguous_address_stays_as_it_is_and_gives_no_name(text):
    address = parse_address(text)
    assert (address.url, address.host) == (text, None)


@pytest.mark.parametrize("password", ["[XqZw]", "Xq/Zw", "Xq#?Zw", "Xq@Zw", "Xq\udce9Zw"])
def test_a_password_stays_out_of_errors(detector, password, capfd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"rtsp://admin:{password}@127.0.0.1:{closed.getsockname()[1]}/live"
        assert urlsplit(parse_address(url).url.replace("[XqZw]", "x")).hostname == "127.0.0.1"
        with pytest.raises(InputError, match=r"^camera 127\.0\.0\.1: cannot be opened") as error:
            list(detector.predict(url))
    printed = "".join([*traceback.format_exception(error.value), *capfd.readouterr()])
    assert "Xq" not in printed and "Zw" not in printed


@pytest.mark.parametrize(
    "text",
    [
        "rtsp:/a:XqZw@rov/live",
        "a:XqZw@rov/live",
        "http://a:XqZw@rov",
        "rtsp://a:XqZw",
        "rtsp//a:Xq",
    ],
)
def test_a_mistyped_address_is_not_repeated(text):
    with pytest.raises(InputError, match="address") as error:
        expand(text)
    assert "Xq" not in str(error.value)
