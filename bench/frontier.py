"""mAP50 against the time of a whole detection, from an RGB array to boxes, at several sizes.

Usage: python bench/frontier.py DUO_FOLDER. It prints a table of docs/models.md. The peer is an
untrained YOLOv8n in OpenVINO, at the faster float precision, with our resizing and suppression.
It finds no boxes, which spares it some time.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch

from peers import needs, onnx_runner
from uwdetect import Detector, load_dataset
from uwdetect.media.images import read_image
from uwdetect.prediction.inference import detect
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.sources import prepare_or_raise
from uwdetect.running.pytorch import TorchRunner, as_input
from uwdetect.training.average import settle_statistics
from uwdetect.training.memory import keep_freed_memory
from wavedet import WaveDet

SIZES, TIMED_PHOTOS, ROUNDS = (320, 480, 640), 10, 10
CPU = torch.device("cpu")


def yolo_in_openvino(photo, size, classes, folder):
    """A runner for photos of one shape. Without its three parts, WaveDet is YOLOv8n's network."""
    model = WaveDet(classes, csgpa=False, emwfpn=False, orwnet=False)
    held = as_input(prepare_or_raise([photo], DetectOptions(size=size)), CPU).contiguous()
    settle_statistics(model, [held])
    abilities = needs("openvino").Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    run = onnx_runner("openvino" + " bf16" * ("BF16" in abilities), model, held, folder)

    def on_images(images):
        held.copy_(images)
        return run()

    return TorchRunner(on_images, model.strides, CPU)


def milliseconds(runner, names, photos, size):
    """The mean over the photos of each one's fastest detection."""
    options = DetectOptions(size=size, gives_notices=False)

    def fastest(photo):
        times = timeit.repeat(
            lambda: list(detect(runner, names, [photo], options)), number=1, repeat=ROUNDS
        )
        return min(times)

    return np.mean([fastest(photo) for photo in photos]) * 1e3


def main(data, folder):
    images = load_dataset(data, "val")
    photos = [read_image(sample.path) for sample in list(images)[:: len(images) // TIMED_PHOTOS]]
    portable = Detector.load("suyolo-duo", precision="int5").export(folder / "a.safetensors")
    detectors = Detector.load(portable), Detector.load("wavedet-duo", device="cpu")
    print("| Size | suyolo-duo in int5: mAP50 | ms | wavedet-duo: mAP50 | ms | YOLOv8n: ms |")
    for size in SIZES:
        cells = [str(size)]
        for detector in detectors:
            cells.append(f"{detector.val(data, size=size).map50:.3f}")
            cells.append(f"{milliseconds(detector.runner(), images.names, photos, size):.1f}")
        peer = yolo_in_openvino(photos[0], size, len(images.names), folder)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # or torch's idle threads would spin on OpenVINO's cores
        cells.append(f"{milliseconds(peer, images.names, photos, size):.1f}")
        torch.set_num_threads(threads)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    keep_freed_memory()  # as in conftest.py
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
