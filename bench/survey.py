"""Counting on pans over photos, and tiles on a mosaic of them, beside the photos' own detections.

Usage: python bench/survey.py FOLDER_OF_PHOTOS MODEL. The photos are of one size. It prints the
table of docs/counting.md.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from uwdetect import Detector
from uwdetect.media.images import read_image
from uwdetect.media.listing import find_images

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clips import write_clip

PHOTOS_IN_A_PAN = 12
# Pixels a frame, over and over.
SPEEDS = {
    "Steady": [16],
    "Changing speed": (22 + 18 * np.sin(np.arange(40) * np.pi / 20)).round().tolist(),
    "With stops of 3 s": [24] * 120 + [0] * 75,
}


def boxes_in(detector, images, **options):
    return sum(map(len, detector.predict(images, **options)))


def pans(detector, photos, folder):
    for number, (name, speeds) in enumerate(SPEEDS.items()):
        own = photos[number :: len(SPEEDS)][:PHOTOS_IN_A_PAN]
        strip, width = np.hstack(own), own[0].shape[1]
        end = strip.shape[1] - width
        offsets = np.cumsum(np.resize(speeds, end)).astype(int)
        offsets = [0] * 3 + offsets[offsets < end].tolist() + [end] * 3
        video = write_clip(folder / f"{number}.mp4", [strip[:, x : x + width] for x in offsets])
        start = time.perf_counter()
        counted = len(detector.track(video, out=folder / "track"))
        rate = len(offsets) / (time.perf_counter() - start)
        print(f"| {name} | {boxes_in(detector, own)} | {counted} | {rate:.0f} frames a second |")


def mosaics(detector, photos):
    for side in (6, 12):
        own = photos[: side * side]
        mosaic = np.vstack([np.hstack(own[row * side : (row + 1) * side]) for row in range(side)])
        start = time.perf_counter()
        found = boxes_in(detector, mosaic, tile=max(own[0].shape))
        seconds = time.perf_counter() - start
        name = f"Mosaic of {mosaic.shape[1]} by {len(mosaic)}"
        print(f"| {name} | {boxes_in(detector, own)} | {found} | {seconds:.1f} s |")


if __name__ == "__main__":
    paths = find_images(Path(sys.argv[1]))
    chosen = [read_image(paths[i]) for i in np.random.default_rng(0).permutation(len(paths))[:144]]
    loaded = Detector.load(sys.argv[2])
    print("| Input | Boxes in its photos | Found | Time |")
    with tempfile.TemporaryDirectory() as scratch:
        pans(loaded, chosen, Path(scratch))
    mosaics(loaded, chosen)
