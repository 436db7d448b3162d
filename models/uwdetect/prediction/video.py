"""Reading videos and cameras, and writing videos. Frames are RGB.

Paths reach OpenCV as bytes, since it crashes on a name that is not valid Unicode, and absolute,
since FFmpeg would read `dive:1.mp4` as a protocol.
"""

import itertools
import math
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np

from uwdetect.errors import InputError
from uwdetect.result import Frame, Stream
from uwdetect.threads import ahead

SUFFIXES = (
    *(".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
)
CAMERA_SCHEMES = ("rtsp://", "rtsps://", "rtmp://", "udp://")
DEFAULT_FPS = 25.0  # for a source that does not state its own
STOP_SECONDS = 1.0  # how long to wait for a camera that has gone quiet to be let go


def is_video(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _opencv_path(path: Path) -> Any:
    return os.fsencode(path.absolute())


def _fps(capture: cv2.VideoCapture) -> float:
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= 1000 else DEFAULT_FPS


def read_video(path: Path) -> Iterator[tuple[np.ndarray, Frame]]:
    """Every frame, turned upright by the file's rotation tag."""
    capture = cv2.VideoCapture(_opencv_path(path), cv2.CAP_FFMPEG)
    stream, stated = Stream(path.stem, _fps(capture), False), capture.get(cv2.CAP_PROP_FRAME_COUNT)

    def read(index: int) -> tuple[np.ndarray, Frame] | None:
        found, image = capture.read()
        if not found:
            return None
        seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB), Frame(stream, index, seconds)

    count = 0
    try:
        with closing(ahead(read, itertools.count(), threads=1)) as frames:
            while frame := next(frames):
                count += 1
                yield frame
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path}: not a video, or a damaged one")
    if count < math.floor(0.95 * stated):  # some containers only estimate the number
        warnings.warn(f"{path}: only {count} of {stated:.0f} frames could be read", stacklevel=1)


def read_camera(camera: int | str) -> Iterator[tuple[np.ndarray, Frame]]:
    """The newest frame each time one is asked for, so that a slow reader never falls behind."""
    # An address may hold a password, which must reach no message or file.
    name = str(camera) if isinstance(camera, int) else urlsplit(camera).hostname or "stream"
    capture = cv2.VideoCapture(camera)
    if not capture.isOpened():
        raise InputError(f"camera {name}: cannot be opened")
    newest = _Newest(capture, Stream(f"camera-{name}", _fps(capture), True))
    newest.start()
    try:
        while taken := newest.take():
            yield cv2.cvtColor(taken[0], cv2.COLOR_BGR2RGB), taken[1]
    finally:
        newest.wanted = False
        newest.join(STOP_SECONDS)
    raise InputError(f"camera {name}: stopped sending frames")


class _Newest(threading.Thread):
    """Reads a camera as fast as it sends, since frames that wait in its driver grow stale."""

    def __init__(self, capture: cv2.VideoCapture, stream: Stream) -> None:
        super().__init__(daemon=True)
        self.capture, self.stream = capture, stream
        self.wanted = True
        self._changed = threading.Condition()
        self._frame: tuple[np.ndarray, Frame] | None = None
        self._ended = False

    def run(self) -> None:
        start = time.monotonic()
        try:
            for index in itertools.count():
                found, image = self.capture.read()
                if not (found and self.wanted):
                    break
                with self._changed:
                    self._frame = image, Frame(self.stream, index, time.monotonic() - start)
                    self._changed.notify()
        finally:
            self.capture.release()
            with self._changed:
                self._ended = True
                self._changed.notify()

    def take(self) -> tuple[np.ndarray, Frame] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frame is not None or self._ended)
            frame, self._frame = self._frame, None
        return frame


class VideoFile:
    """An MPEG-4 file, which takes its size from the first frame."""

    def __init__(self, path: Path, fps: float) -> None:
        self.path, self.fps = path, fps
        self._writer: cv2.VideoWriter | None = None

    def write(self, image: np.ndarray) -> None:
        if self._writer is None:
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (image.shape[1], image.shape[0])
            path = _opencv_path(self.path)
            self._writer = cv2.VideoWriter(path, cv2.CAP_FFMPEG, codec, self.fps, size)
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        if not self._writer.isOpened() or self._writer.write(bgr) is False:  # OpenCV 4 gives None
            raise OSError(f"{self.path}: the video could not be written")

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
