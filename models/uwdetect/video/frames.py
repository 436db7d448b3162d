"""From what a decoder gives to upright RGB frames with their times; for files and cameras."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from uwdetect.media.images import turn_upright
from uwdetect.video.stream import Stream

DEFAULT_RATE = Fraction(25)  # for a source that does not state its own
# A video's rotation tag, in degrees anticlockwise, as the EXIF orientation that means the same.
_ORIENTATIONS = {90: 8, 180: 3, 270: 6}


def best_video(container: av.container.InputContainer) -> av.VideoStream | None:
    """The main video track, if it is in a format that can be decoded."""
    track = container.streams.best("video")
    return track if isinstance(track, av.VideoStream) and track.codec_context else None


def describe(track: av.VideoStream, first: av.VideoFrame, name: str, live: bool) -> Stream:
    aspect = _fraction(track.sample_aspect_ratio) or Fraction(1)
    on_its_side = first.rotation % 180 == 90
    rate = _fraction(track.guessed_rate) or DEFAULT_RATE
    return Stream(
        name, rate, _fraction(track.time_base), 1 / aspect if on_its_side else aspect, live
    )


def _fraction(ratio: av.AVRational) -> Fraction:
    """0 for one that the source does not state."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


class Converter:
    """Makes frames RGB, and turns them upright by their rotation tag."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()  # which keeps its tables from frame to frame

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        pixels = self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        orientation = _ORIENTATIONS.get(frame.rotation % 360, 1)
        return np.ascontiguousarray(turn_upright(pixels, orientation))


class Clock:
    """Gives each frame a time in seconds from the start, always later than the frame before."""

    def __init__(self, stream: Stream, start: int | None = None) -> None:
        """`start` is the timestamp of time 0; by default, that of the first frame."""
        self._tick, self._start = stream.tick, start
        self._period = max(1, round(1 / (stream.rate * stream.tick)))
        self._last = -self._period

    def seconds(self, frame: av.VideoFrame) -> float:
        stamp, following = frame.best_effort_timestamp, self._last + self._period
        if stamp is None:
            self._last = following
        else:
            # Timestamps begin again where recordings were joined, or a camera restarted.
            if self._start is None or (self._last - stamp + self._start) * self._tick > 0.5:
                self._start = stamp - following
            self._last = max(stamp - self._start, self._last + 1)
        return float(self._last * self._tick)
