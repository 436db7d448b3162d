"""Whole commands, each in a new process: start-up, and a folder of photos."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from uwdetect import checkpoint
from uwdetect.data.scenes import ANIMALS, make_scene
from uwdetect.media.images import write_image
from uwdetect.networks.config import model_config
from uwdetect.networks.network import Network
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.sources import prepare_or_raise
from uwdetect.running.pytorch import as_input

PHOTOS, SIZE, ROUNDS = 100, 320, 2
MODELS = ["suyolo", "wavedet"]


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


def test_start_up(measure):
    measure("uwdetect --help", "ours", lambda: python("-m", "uwdetect", "--help"), rounds=ROUNDS)


@pytest.mark.parametrize(
    ("who", "flag"), [("ours", "--pictures"), ("ours, no pictures", "--no-pictures")]
)
def test_folder(measure, model, photos, tmp_path, who, flag):
    options = ["--model", model, "--out", tmp_path / "out", "--device", "cpu", flag]
    work = f"uwdetect predict, {model.stem}, {PHOTOS} JPEGs of 1080p"
    measure(work, who, lambda: python("-m", "uwdetect", "predict", photos, *options), rounds=1)
