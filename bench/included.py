"""The included models in every form, and SU-YOLO's denoiser on clean and noisy images.

Usage: python bench/included.py UODD_FOLDER. It prints the tables of docs/models.md and claims.md.
"""

import shutil
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch

import uwkernels
from peers import ultralytics
from uwdetect import Detector, load_dataset
from uwdetect.media.images import read_image, write_image
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.sources import prepare_or_raise
from uwdetect.running.pytorch import as_input

FORMS = [
    ("suyolo-uodd", "unfrozen"),
    ("suyolo-uodd", "fp32"),
    ("suyolo-uodd", "int8"),
    ("suyolo-uodd", "int5"),
    ("wavedet-uodd", "unfrozen"),
    ("wavedet-uodd", "fp32"),
]
NOISES = {
    "Gaussian, sigma 10": lambda x, random: x + random.normal(0, 10, x.shape),
    "Salt and pepper, 2%": lambda x, random: np.where(
        random.random((*x.shape[:2], 1)) < 0.02, 255 * random.integers(0, 2, (*x.shape[:2], 1)), x
    ),
}


@torch.no_grad()
def costs(timed, counted, images):
    """Milliseconds, firing rate and both estimates of energy, each for the mean image."""
    times = [min(timeit.repeat(lambda x=x: timed(x), number=1, repeat=5)) for x in images]
    report = uwkernels.energy(counted, images)
    rate = "" if report.firing_rate is None else f"{report.firing_rate:.1%}"
    return f"{np.mean(times) * 1e3:.1f} | {rate} | {report.strict_mj:.2f} | {report.paper_mj:.2f}"


def forms(data, folder):
    paths = [sample.path for sample in load_dataset(data, "val")][::14]

    def images(size):
        return [
            as_input([item], torch.device("cpu"))
            for item in prepare_or_raise(paths, DetectOptions(size=size))
        ]

    print(
        "| Model | Form | mAP50 | mAP50-95 | ms | Firing | mJ, strict | mJ, as the paper counts |"
    )
    for name, form in FORMS:
        frozen = form != "unfrozen"
        detector = Detector.load(name, device="cpu", precision=form if frozen else None)
        metrics = detector.val(data, frozen=frozen)
        figures = costs(detector.module(frozen), detector.network.model, images(detector.size))
        print(f"| `{name}` | {form} | {metrics.map50:.4f} | {metrics.map50_95:.4f} | {figures} |")
        print({key: round(c.ap50, 3) for key, c in metrics.classes.items()}, file=sys.stderr)
    yolo = ultralytics("nn.tasks", folder).DetectionModel("yolov8n.yaml", nc=3, verbose=False)
    torch.optim.swa_utils.update_bn(images(320), yolo)
    yolo = yolo.eval().fuse(verbose=False).to(memory_format=torch.channels_last)
    yolo.model[-1].training = True  # its head then stops at the raw maps, as ours does
    for size in (320, 416):
        print(f"| YOLOv8n at {size} px | untrained | | | {costs(yolo, yolo, images(size))} |")


def noisy_copy(data, folder, noise):
    random = np.random.default_rng(0)
    shutil.copytree(data / "labels/val", folder / "labels/val")
    shutil.copy(data / "data.yaml", folder)
    (folder / "images/val").mkdir(parents=True)
    for sample in load_dataset(data, "val"):
        pixels = noise(read_image(sample.path), random).round().clip(0, 255).astype(np.uint8)
        write_image(folder / "images/val" / f"{sample.path.stem}.png", pixels)
    return folder


def denoisers(data, folder):
    sets = {"Clean": data}
    for i, (name, noise) in enumerate(NOISES.items()):
        sets[name] = noisy_copy(data, folder / str(i), noise)
    print("| Images | No denoiser | Denoiser | Mean filter | Gaussian filter |")
    for name, images in sets.items():
        scores = (
            Detector.load("suyolo-uodd", device="cpu", denoise=choice).val(images).map50
            for choice in (False, True, "mean", "gaussian")
        )
        print(f"| {name} | {' | '.join(f'{score:.3f}' for score in scores)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        forms(Path(sys.argv[1]), Path(scratch))
        denoisers(Path(sys.argv[1]), Path(scratch))
