"""Where a frame comes from."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True, eq=False)
class Stream:
    """One reading of a video file or a camera."""

    name: str
    rate: Fraction  # frames a second, as stated; the frames' own times may be uneven
    tick: Fraction  # the unit of its timestamps, in seconds
    pixel_aspect: Fraction  # a pixel's width over its height
    live: bool


@dataclass(frozen=True)
class Frame:
    """A place in a stream."""

    stream: Stream
    index: int  # from 0; frames that were dropped or could not be decoded count too
    seconds: float  # from the start
