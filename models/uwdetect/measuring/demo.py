"""`uwdetect demo`: trains a tiny SU-YOLO on generated scenes, shows its detections and times it."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

import uwkernels
from uwdetect.common.files import new_folder
from uwdetect.common.tables import metrics_table
from uwdetect.common.terminal import stdout
from uwdetect.data.scenes import write_scenes
from uwdetect.detector import Detector
from uwdetect.measuring.timing import latency
from uwdetect.media.images import write_image
from uwdetect.media.resizing import letterbox
from uwdetect.networks.devices import to_input
from uwdetect.prediction.saving import Outputs, Saver
from uwdetect.training.config import TrainConfig

SCENES = {"train": 240, "val": 30, "test": 6}
SIZE = 128


def run_demo(out: Path, minutes: float, device: str) -> None:
    recipe = TrainConfig(minutes=minutes, size=SIZE, batch=8, lr=0.01, mosaic=0)
    detector = Detector.load("suyolo", device=device, width=0.25, readout="mean")
    folder = new_folder(out)
    data = folder / "scenes"
    stdout.print(f"Generating {sum(SCENES.values())} seabed scenes")
    write_scenes(data, SCENES)

    stdout.print(f"Training a tiny SU-YOLO from scratch for {minutes * 60:.0f} seconds")
    run = detector.train(data, out=folder / "train", **asdict(recipe))
    stdout.print(metrics_table(run.metrics))

    results = list(detector.predict(data / "images" / "test"))
    with Saver(folder, detector.names, Outputs(pictures=False)) as saver:
        for result in results:
            saver.add(result)
    pictures = [result.draw() for result in results]
    sheet = np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])])
    write_image(folder / "detections.jpg", sheet)
    stdout.print(f"Found {saver.counts.total()} animals in {len(results)} unseen scenes")

    padded = letterbox(results[0].image, SIZE)
    image = to_input(torch.from_numpy(padded)[None], detector.device)
    ours = latency(detector.module(frozen=True), [image])
    # The denoiser's reference is written to be read, so the plain network is spared it.
    without_denoiser = Detector.load(run.best, device=device, denoise=False)
    with uwkernels.backend("reference"):
        plain = latency(without_denoiser.module(frozen=False), [image])
    where = f"{torch.get_num_threads()} CPU thread(s)" if image.is_cpu else str(detector.device)
    stdout.print(f"Latency of the network on one {padded.shape[1]}x{len(padded)} image, {where}:")
    stdout.print(f"  plain PyTorch {plain * 1e3:8.2f} ms")
    stdout.print(f"  uwkernels     {ours * 1e3:8.2f} ms  ({plain / ours:.1f}x)")
    stdout.print(f"Pictures: {folder / 'detections.jpg'}")
