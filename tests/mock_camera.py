"""A stand-in for `cv2.VideoCapture`, so that no test opens a real camera."""

import queue

import cv2
import numpy as np
import pytest


class Camera:
    """Frame i is filled with the value i."""

    def __init__(self):
        self.frames, self.sent = queue.Queue(), 0
        self.opened, self.released, self.holding = True, False, False

    def send(self, count):
        for _ in range(count):
            self.frames.put(np.full((48, 64, 3), self.sent, np.uint8))
            self.sent += 1

    def unplug(self):
        self.frames.put(None)

    def wait_until_read(self):
        self.frames.join()

    def read(self):
        if self.holding:  # the reader is back, so it has dealt with the last frame
            self.frames.task_done()
        frame = self.frames.get()
        self.holding = True
        return frame is not None, frame

    def isOpened(self):
        return self.opened

    def get(self, _):
        return 0.0

    def release(self):
        self.released = True


@pytest.fixture
def camera(monkeypatch):
    mock, real = Camera(), cv2.VideoCapture

    def capture(source, *options):
        return real(source, *options) if isinstance(source, bytes) else mock

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    yield mock
    mock.unplug()
