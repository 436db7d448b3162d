"""A stand-in for a camera's connection, so that no test opens a real one."""

import queue
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

from uwdetect.video import camera as camera_module


class Camera:
    """Frame i is filled with the value i. Its packets are real ones, of PNG pictures."""

    def __init__(self):
        self.packets, self.sent = queue.Queue(), 0
        self.released, self.holding = False, False
        self.encoder = av.CodecContext.create("png", "w")
        self.encoder.width, self.encoder.height, self.encoder.pix_fmt = 64, 48, "rgb24"
        self.track = SimpleNamespace(
            codec_context=av.CodecContext.create("png", "r"),
            sample_aspect_ratio=None,
            guessed_rate=None,
            time_base=Fraction(1, 1000),
        )

    def send(self, count):
        for _ in range(count):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), self.sent, np.uint8), "rgb24")
            (packet,) = self.encoder.encode(frame)
            packet.pts = packet.dts = 5000 + 40 * self.sent
            self.packets.put(packet)
            self.sent += 1

    def send_junk(self):
        """A packet that does not decode, and then a read that fails."""
        self.packets.put(av.Packet(b"junk" * 10))
        self.packets.put(av.InvalidDataError(1, "junk"))

    def unplug(self):
        self.packets.put(None)

    def wait_until_read(self):
        self.packets.join()

    def demux(self, _):
        while True:
            if self.holding:  # the reader is back, so it has dealt with the last packet
                self.packets.task_done()
            packet, self.holding = self.packets.get(), True
            if isinstance(packet, Exception):
                raise packet
            if packet is None:
                return
            yield packet

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released = True


@pytest.fixture
def camera(monkeypatch):
    mock = Camera()
    monkeypatch.setattr(camera_module, "_open", lambda _: mock)
    monkeypatch.setattr(camera_module, "best_video", lambda _: mock.track)
    yield mock
    mock.unplug()
