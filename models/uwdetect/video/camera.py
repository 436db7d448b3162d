"""Reading a camera, always at its newest frame."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av
import numpy as np

from uwdetect.errors import InputError
from uwdetect.video.address import ESCAPING, Address
from uwdetect.video.frames import Clock, Converter, best_video, describe
from uwdetect.video.stream import Frame

SILENCE_SECONDS = 20.0  # without a frame, after which a camera counts as gone
STOP_SECONDS = 1.0  # how long to wait for a camera that has gone quiet to be let go
# TCP loses no packets. A full UDP buffer should cost some frames, not the connection.
SCHEME_OPTIONS = {"rtsp": {"rtsp_flags": "prefer_tcp"}, "udp": {"overrun_nonfatal": "1"}}


class _Decoded(NamedTuple):
    picture: av.VideoFrame
    place: Frame


def read_camera(camera: int | Address) -> Iterator[tuple[np.ndarray, Frame]]:
    """The newest frame each time one is asked for, so that a slow reader never falls behind."""
    label = str(camera) if isinstance(camera, int) else camera.host
    words = ["camera", label] if label else ["camera"]
    reader, convert = _Reader(camera, "-".join(words).replace(":", "-")), Converter()
    reader.start()
    try:
        while taken := reader.take():
            yield convert(taken.picture), taken.place
    finally:
        reader.wanted = False
        reader.join(STOP_SECONDS)
    raise InputError(f"{' '.join(words)}: {reader.ending}")


def _open(camera: int | Address) -> av.container.InputContainer:
    if isinstance(camera, int):
        return av.open(f"/dev/video{camera}", "r", format="v4l2")
    options = SCHEME_OPTIONS.get(camera.url.partition(":")[0])
    return av.open(camera.url, "r", container_options=options, timeout=SILENCE_SECONDS)


class _Reader(threading.Thread):
    """Reads a camera as fast as it sends, since frames that wait in its driver grow stale."""

    def __init__(self, camera: int | Address, name: str) -> None:
        super().__init__(daemon=True)
        self._camera, self._stream_name = camera, name
        self.wanted = True
        self.ending = "stopped sending frames"  # why there are no more
        self._changed = threading.Condition()
        self._newest: _Decoded | None = None
        self._ended = False

    def take(self) -> _Decoded | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest is not None or self._ended)
            newest, self._newest = self._newest, None
        return newest

    def run(self) -> None:
        try:
            with _open(self._camera) as container:
                self._read(container)
        except av.FFmpegError as error:
            # Only the cause: the error itself holds the whole address.
            cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
            is_ambiguous = isinstance(self._camera, Address) and self._camera.host is None
            self.ending = f"cannot be opened ({cause})" + (f"; {ESCAPING}" if is_ambiguous else "")
        except UnicodeError:
            self.ending = "cannot be opened (the address is not valid text)"
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _read(self, container: av.container.InputContainer) -> None:
        track, stream = best_video(container), None
        if track is None:
            self.ending = "sends no video in a format that can be decoded"
            return
        for index, picture in enumerate(self._pictures(container, track)):
            if stream is None:
                stream = describe(track, picture, self._stream_name, live=True)
                clock = Clock(stream)
            with self._changed:
                self._newest = _Decoded(picture, Frame(stream, index, clock.seconds(picture)))
                self._changed.notify()

    def _pictures(
        self, container: av.container.InputContainer, track: av.VideoStream
    ) -> Iterator[av.VideoFrame]:
        """Goes past bad packets and frames, which any radio link or long tether produces."""
        packets, deadline = container.demux(track), time.monotonic() + SILENCE_SECONDS
        while self.wanted and time.monotonic() < deadline:
            try:
                packet = next(packets)
            except (av.InvalidDataError, av.BlockingIOError):
                packets = container.demux(track)
                continue
            except (StopIteration, av.FFmpegError):
                return
            with suppress(av.FFmpegError):
                for picture in track.codec_context.decode(packet) if packet.size else ():
                    deadline = time.monotonic() + SILENCE_SECONDS
                    yield picture
