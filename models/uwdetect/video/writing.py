"""Writing H.264 that browsers play, with the timing of the video that the frames came from."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from uwdetect.common.threads import Behind
from uwdetect.video.stream import Frame, Stream

# Encoding shares the cores with the network. B-frames would reorder the timestamps.
ENCODER_OPTIONS = {"preset": "superfast", "crf": "23", "bf": "0"}
ENCODING_THREADS = max(1, min(8, (os.cpu_count() or 1) // 2))
FINEST_TICK = Fraction(1, 120_000)  # with a finer one, MP4 could not hold a long pause


@contextmanager
def recording(path: Path, stream: Stream) -> Iterator[Callable[..., None]]:
    """Gives `record(frame, draw, *arguments)`. A thread of its own draws and writes the frames."""
    with closing(VideoFile(path, stream)) as video, closing(Behind(threads=1)) as in_order:

        def record(frame: Frame, draw: Callable[..., np.ndarray], *arguments: Any) -> None:
            in_order.do(lambda: video.write(draw(*arguments), frame))

        yield record


class VideoFile:
    """An MP4 file, which takes its size from the first frame. Any failure raises `OSError`."""

    def __init__(self, path: Path, stream: Stream) -> None:
        self.path, self._stream = path, stream
        self._tick = max(stream.tick, FINEST_TICK)
        self._period = max(1, round(1 / (stream.rate * self._tick)))
        self._reformatter = VideoReformatter()
        self._track: av.VideoStream | None = None
        self._last_stamp = -1
        with self._failures():
            # With its index at the front, a browser can play the file while it loads.
            self._file = av.open(path.absolute(), "w", "mp4", {"movflags": "faststart"})

    def write(self, image: np.ndarray, place: Frame) -> None:
        height, width = image.shape[:2]
        if height % 2 or width % 2:  # browsers' colour format needs even sides
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        with self._failures():
            track = self._track = self._track or self._add_track(image)
            frame = self._reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(image, "rgb24"),
                track.codec_context.width,
                track.codec_context.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            self._last_stamp = max(round(place.seconds / self._tick), self._last_stamp + 1)
            frame.pts, frame.time_base, frame.duration = self._last_stamp, self._tick, self._period
            self._file.mux(track.encode(frame))

    def close(self) -> None:
        with self._failures(), self._file:
            if self._track is not None:
                self._file.mux(self._track.encode(None))

    def _add_track(self, image: np.ndarray) -> av.VideoStream:
        track = self._file.add_stream("libx264", self._stream.rate, ENCODER_OPTIONS)
        assert isinstance(track, av.VideoStream)
        encoder = track.codec_context
        encoder.height, encoder.width = image.shape[:2]
        encoder.pix_fmt, encoder.sample_aspect_ratio = "yuv420p", self._stream.pixel_aspect
        encoder.colorspace, encoder.color_range = Colorspace.ITU709, ColorRange.MPEG
        encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        encoder.thread_type, encoder.thread_count = "FRAME", ENCODING_THREADS
        track.time_base = encoder.time_base = self._tick
        return track

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OSError(f"{self.path}: could not be written ({error.strerror})") from None
