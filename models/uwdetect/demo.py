"""`uwdetect demo`: trains a tiny SU-YOLO on generated scenes, shows its detections and times it."""

import math
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import uwkernels
from uwdetect.config import TrainConfig
from uwdetect.detector import Detector
from uwdetect.draw import draw
from uwdetect.files import new_folder
from uwdetect.images import letterbox, write_image
from uwdetect.network import to_input
from uwdetect.report import metrics_table
from uwdetect.saving import Saver
from uwdetect.scenes import write_scenes
from uwdetect.terminal import stdout

SCENES = {"train": 240, "val": 30, "test": 6}
SIZE = 128
TIMING_SECONDS = 1.5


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
    with Saver(folder, detector.names, pictures=False) as saver:
        for result in results:
            saver.add(result)
    pictures = [draw(result, detector.names) for result in results]
    sheet = np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])])
    write_image(folder / "detections.jpg", sheet)
    stdout.print(f"Found {saver.counts.total()} animals in {len(results)} unseen scenes")

    padded, _ = letterbox(results[0].image, SIZE)
    image = to_input(torch.from_numpy(padded)[None], detector.device)
    ours = _latency(detector.module(frozen=True), image)
    with uwkernels.backend("reference"):
        plain = _latency(detector.module(frozen=False), image)
    where = f"{torch.get_num_threads()} CPU thread(s)" if image.is_cpu else str(detector.device)
    stdout.print(f"Latency of the network on one {padded.shape[1]}x{len(padded)} image, {where}:")
    stdout.print(f"  plain PyTorch {plain * 1e3:8.2f} ms")
    stdout.print(f"  uwkernels     {ours * 1e3:8.2f} ms  ({plain / ours:.1f}x)")
    stdout.print(f"Pictures: {folder / 'detections.jpg'}")


@torch.no_grad()
def _latency(model: nn.Module, image: Tensor) -> float:
    """The fastest of repeated calls, in seconds."""
    for _ in range(3):
        model(image)
    best, end = math.inf, time.perf_counter() + TIMING_SECONDS
    while (start := time.perf_counter()) < end:
        model(image)[-1].cpu()  # waits for a GPU
        best = min(best, time.perf_counter() - start)
    return best
