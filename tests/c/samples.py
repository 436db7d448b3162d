"""Files for the C library's tests.

`write FOLDER` makes models, an image and the fuzzer's seeds. `compare FOLDER COMMAND...` checks
that the example, run by that command, prints Python's detections.
"""

import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from detectors import TINY, settled
from uwdetect import Detector
from uwdetect.media.images import read_image

ROOT = Path(__file__).parents[2]


def write(folder):
    models, seeds = folder / "models", folder / "seeds"
    seeds.mkdir(parents=True)
    Image.fromarray(read_image(ROOT / "docs/detections.jpg")).save(folder / "image.ppm")
    for precision in ("fp32", "int5"):
        Detector.load("suyolo-uodd", precision=precision).export(
            models / f"included-{precision}.safetensors"
        )
        for name, options in (("binary", TINY), ("levels", {"width": 0.125, "levels": 4})):
            settled("suyolo", precision=precision, **options).export(
                models / f"{name}-{precision}.safetensors"
            )
    with tarfile.open(ROOT / "tests/uwdetect/stored/format-1.tar.xz") as archive:
        archive.extract("suyolo-int8.safetensors", models, filter="data")
    for path in models.iterdir():
        content = path.read_bytes()
        end = 8 + int.from_bytes(content[:8], "little")
        (seeds / path.stem).write_bytes(b"%08d" % (len(content) - end) + content[8:end])
    (seeds / "start").write_bytes(content[:200])


def compare(folder, command):
    for model in sorted(folder.glob("models/included-*")):
        (expected,) = Detector.load(model)(Image.open(folder / "image.ppm"))
        printed = subprocess.check_output([*command, model, folder / "image.ppm", "2"], text=True)
        rows = np.array([line.split() for line in printed.splitlines()])
        assert len(expected) > 3
        assert rows[:, 5].tolist() == [expected.names[label] for label in expected.labels]
        np.testing.assert_allclose(rows[:, :4].astype(float), expected.boxes, atol=0.01)
        np.testing.assert_allclose(rows[:, 4].astype(float), expected.scores, atol=1e-4)
        print(f"{model.stem}: the same {len(expected)} detections")


if __name__ == "__main__":
    action, folder, *command = sys.argv[1:]
    write(Path(folder)) if action == "write" else compare(Path(folder), command)
