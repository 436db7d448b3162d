"""Reading a video file to its end, whatever damage it has, and saying what was lost."""

import heapq
import itertools
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np

from uwdetect.common.threads import ahead
from uwdetect.errors import InputError
from uwdetect.video.frames import Clock, Converter, best_video, describe
from uwdetect.video.layout import Faults, find_faults
from uwdetect.video.stream import Frame

DECODING_THREADS = max(1, min(8, (os.cpu_count() or 1) // 2))  # the network needs the other cores
MAX_FAILED_READS = 1000  # in a row, after which the rest of a file is given up
JOIN_PACKETS = 3  # how far before a join of two recordings FFmpeg may mark a packet as corrupt


@dataclass
class _Losses:
    """Places are timestamps in the track's own ticks."""

    read: int = 0  # frames
    flawed: int = 0  # frames that were read with parts guessed
    lost: int = 0  # frames that the file lists and that could not be read
    hidden: int = 0  # frames that an editor trimmed away, and left in the file
    damage: list[int] = field(default_factory=list)  # where reading or decoding failed


def read_video(path: Path, stride: int = 1) -> Iterator[tuple[np.ndarray, Frame]]:
    """One in `stride` of the frames that can be decoded, upright. After the last, any loss raises
    `InputError`."""
    # One thread decodes the next frames while the caller works on this one.
    with (
        closing(_read(path, stride)) as frames,
        closing(ahead(lambda _: next(frames, None), itertools.count(), threads=1)) as waiting,
    ):
        while frame := next(waiting):
            yield frame


def _read(path: Path, stride: int) -> Generator[tuple[np.ndarray, Frame], None, None]:
    try:
        # Absolute, since FFmpeg would take `dive:1.mp4` for a protocol.
        container = av.open(path.absolute(), "r")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except av.FFmpegError:
        raise _unreadable(path) from None

    with container:
        track = best_video(container)
        if track is None:
            raise InputError(f"{path}: has no video track in a format that can be decoded")
        losses, convert, stream = _Losses(), Converter(), None
        for frame in _decode(container, track, losses):
            if stream is None:
                stream = describe(track, frame, path.stem, live=False)
                clock = Clock(stream, track.start_time if losses.damage else None)
            place = Frame(stream, losses.read + losses.lost, clock.seconds(frame))
            if losses.read % stride == 0:
                yield convert(frame), place
            losses.read += 1
        if stream is None:
            raise _unreadable(path)
        faults = find_faults(path)
        if losses.read == track.frames:  # some cameras' headers are sloppy, and that lost nothing
            faults = faults._replace(broken_at=None)
        if losses.damage or faults != Faults():
            raise InputError(f"{path}: {_report(track, losses, faults, place.seconds)}")


def _unreadable(path: Path) -> InputError:
    if find_faults(path).is_cut:
        return InputError(f"{path}: cut short, so that none of its frames can be found")
    return InputError(f"{path}: not a video, or a damaged one")


def _decode(
    container: av.container.InputContainer, track: av.VideoStream, losses: _Losses
) -> Iterator[av.VideoFrame]:
    decoder = track.codec_context
    decoder.thread_type, decoder.thread_count = "FRAME", DECODING_THREADS
    awaited: list[int] = []  # a heap of the timestamps that went into the decoder and not yet out
    shown_until = 0.0
    for packet in itertools.chain(_packets(container, track, losses), [None]):
        if packet is not None and packet.pts is not None and not packet.is_discard:
            heapq.heappush(awaited, packet.pts)
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            losses.damage.append(packet.pts or 0 if packet else int(shown_until))
            continue
        for frame in frames:
            stamp = frame.best_effort_timestamp or 0
            if frame.is_corrupt:
                losses.flawed += 1
                losses.damage.append(stamp)
            while awaited and awaited[0] <= stamp:
                # A whole file too has packets without a frame, such as an interlaced one's fields.
                if heapq.heappop(awaited) < stamp and losses.damage and _has_true_timestamps(track):
                    losses.lost += 1
            shown_until = stamp + 0.75 * frame.duration
            yield frame
    # With threads, PyAV drops an error in the last few frames, and the frames after it.
    if DECODING_THREADS > 1 and _has_true_timestamps(track):
        losses.damage += [stamp for stamp in awaited if stamp > shown_until]


def _has_true_timestamps(track: av.VideoStream) -> bool:
    """AVI stores none, and FFmpeg's guesses at them are out of order."""
    return track.container.format.name != "avi"


def _packets(
    container: av.container.InputContainer, track: av.VideoStream, losses: _Losses
) -> Iterator[av.Packet]:
    count, failures, latest = 0, 0, track.start_time or 0
    corrupt: dict[int, int] = {}  # the timestamps of such packets, by their number
    while failures < MAX_FAILED_READS:
        try:
            for packet in container.demux(track):
                if not packet.size:  # which would tell the decoder that the file has ended
                    continue
                count, failures = count + 1, 0
                if packet.dts is not None and packet.dts < latest:  # recordings were joined here
                    corrupt = {n: at for n, at in corrupt.items() if n < count - JOIN_PACKETS}
                latest = latest if packet.dts is None else packet.dts
                losses.hidden += packet.is_discard
                if packet.is_corrupt:
                    corrupt[count] = latest
                yield packet
            break
        except av.FFmpegError:
            failures += 1
            losses.damage.append(latest)
    losses.damage += corrupt.values()


def _report(track: av.VideoStream, losses: _Losses, faults: Faults, last_seconds: float) -> str:
    parts = []
    if faults.is_cut:
        parts.append(f"cut short after {last_seconds:.2f} s")
    if losses.damage:
        start = track.start_time or 0
        first, last = (
            f"{max(0.0, float((pick(losses.damage) - start) * track.time_base)):.2f} s"
            for pick in (min, max)
        )
        parts.append(f"damaged at {first}" if first == last else f"damaged from {first} to {last}")
    elif faults.broken_at is not None:
        parts.append(f"damaged from byte {faults.broken_at:,}")
    listed = track.frames - losses.hidden  # which only some containers state
    stated = f" of its {listed}" if losses.read <= listed < 2**30 else ""
    flawed = f", {losses.flawed} of them with parts missing" if losses.flawed else ""
    return "; ".join([*parts, f"read {losses.read}{stated} frames{flawed}"])
