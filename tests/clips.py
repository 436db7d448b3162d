"""Small videos, as cameras and editors write them."""

from fractions import Fraction

import av
import numpy as np

CODECS = {".webm": "libvpx", ".mpg": "mpeg2video", ".wmv": "wmv2", ".avi": "mjpeg"}


def noise(count, height=48, width=64):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


def write_clip(path, frames, rate=25, ticks=None, codec=None, sound=0, rotation=0, **options):
    """`ticks` are the frames' times in periods. `sound` is its length in seconds."""
    codec, rate = codec or CODECS.get(path.suffix.lower(), "libx264"), Fraction(rate)
    with av.open(path, "w", options=options) as file:
        video = file.add_stream(codec, rate, {"g": "10"})
        audio = file.add_stream("aac", 48000) if sound else None
        encoder = video.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = {"ffv1": "bgr0", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        if rotation:
            video.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = index if ticks is None else ticks[index], 1 / rate
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            silence = np.zeros((2, int(48000 * sound)), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "stereo")
            frame.sample_rate, frame.pts = 48000, 0
            file.mux(audio.encode(frame) + audio.encode())
    return path


def frame_times(path):
    with av.open(path) as file:
        return [frame.time for frame in file.decode(video=0)]
