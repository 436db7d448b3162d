"""Whole commands, each in a new process: start-up, a folder of photos, and the first detection."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from uwdetect import Detector, checkpoint
from uwdetect.data.scenes import ANIMALS, make_scene
from uwdetect.media.images import write_image
from uwdetect.networks.config import model_config
from uwdetect.networks.network import Network
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.sources import prepare_or_raise
from uwdetect.running.pytorch import as_input

PHOTOS, SIZE, ROUNDS = 100, 320, 2
MODELS = ["suyolo", "wavedet"]

# Each prints its peak memory last. A child's ru_maxrss would start from its parent's.
PEAK = "\nprint(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
DETECT = """import sys, uwdetect
next(uwdetect.Detector.load(sys.argv[1], device="cpu").predict(sys.argv[2]))"""
DETECT_ONNX = """import sys, cv2, numpy as np, onnxruntime
image = cv2.resize(cv2.imread(sys.argv[2], cv2.IMREAD_COLOR_RGB), (320, 192))
pixels = image.transpose(2, 0, 1)[None] / np.float32(255)
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"images": pixels})"""


@pytest.fixture
def device():
    return torch.device("cpu")


def python(*arguments):
    command = [sys.executable, *map(os.fspath, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """1080p JPEGs, with the grain that makes real ones slow to decode."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    grain = random.integers(0, 12, (1080, 1920, 1), np.uint8).repeat(3, 2)
    for i in range(PHOTOS):
        scene = cv2.resize(make_scene(random)[0], (1920, 1080))
        write_image(folder / f"{i:03}.jpg", cv2.add(scene, grain))
    return folder


@pytest.fixture(scope="module", params=MODELS)
def model(request, photos, tmp_path_factory):
    """The checkpoint of a full-size model, with statistics settled so that it fires."""
    torch.manual_seed(0)
    network = Network(model_config(request.param), tuple(ANIMALS), SIZE)
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    with torch.no_grad():
        network.model(
            as_input(
                list(prepare_or_raise(sorted(photos.iterdir())[:2], DetectOptions(size=SIZE))),
                network.device,
            )
        )
    path = tmp_path_factory.mktemp("models") / f"{request.param}.safetensors"
    checkpoint.save(network, path)
    return path


@pytest.mark.parametrize(
    ("who", "arguments"),
    [
        ("ours", ["-m", "uwdetect", "--help"]),
        ("ours, importing the detector", ["-c", "from uwdetect import Detector"]),
        ("ours, of which torch", ["-c", "import torch"]),
    ],
)
def test_start_up(measure, who, arguments):
    measure("uwdetect --help", who, lambda: python(*arguments), rounds=ROUNDS)


@pytest.mark.parametrize(
    ("who", "flag"), [("ours", "--pictures"), ("ours, no pictures", "--no-pictures")]
)
def test_folder(measure, model, photos, tmp_path, who, flag):
    options = ["--model", model, "--out", tmp_path / "out", "--device", "cpu", flag]
    work = f"uwdetect predict, {model.stem}, {PHOTOS} JPEGs of 1080p"
    measure(work, who, lambda: python("-m", "uwdetect", "predict", photos, *options), rounds=1)


@pytest.mark.parametrize("kind", ["checkpoint", "frozen", "int8", "ONNX Runtime"])
def test_first_detection(measure, model, photos, tmp_path, kind):
    if kind == "int8" and model.stem == "wavedet":
        pytest.skip("int8 is for spiking networks")
    path, script = model, DETECT
    if kind == "ONNX Runtime":
        pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
        path, script = Detector.load(model, device="cpu").export(tmp_path / "a.onnx"), DETECT_ONNX
    elif kind != "checkpoint":
        detector = Detector.load(model, device="cpu", precision="int8" if kind == "int8" else None)
        path = detector.export(tmp_path / "a.safetensors")

    def run():
        return python("-c", script + PEAK, path, photos / "000.jpg")

    note = f"peak {int(run()) / 1024:.0f} MiB, file {path.stat().st_size / 2**20:.1f} MiB"
    who = {"frozen": "ours", "ONNX Runtime": kind}.get(kind, f"ours, {kind}")
    measure(
        f"first detection, {model.stem}, from a frozen file", who, run, note=note, rounds=ROUNDS
    )
