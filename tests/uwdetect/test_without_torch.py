"""Portable SU-YOLO files on the C library, and the commands where torch cannot be imported."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clips import write_clip
from detectors import TINY, settled
from uwdetect import Detector
from uwdetect.running.engine import EngineRunner
from uwkernels.backends import backend, cpu_isas

LEVELS = {"width": 0.25, "levels": 4, "encoder_stride": 2}
IMAGES = [
    np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    for size in ((75, 131), (64, 64))
]


def assert_same_detections(detector, path):
    loaded = Detector.load(path)
    assert isinstance(loaded.runner(), EngineRunner)
    for ours, expected in zip(
        *(d(IMAGES, 0.002, size=96) for d in (loaded, detector)), strict=True
    ):
        assert len(ours) > 1 and ours.labels.tolist() == expected.labels.tolist()
        np.testing.assert_allclose(ours.scores, expected.scores, rtol=1e-4)
        np.testing.assert_allclose(ours.boxes, expected.boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("precision", "options"),
    [
        ("fp32", TINY),
        ("int8", TINY | {"readout": "mean", "denoise": False, "norm": "tebn", "width": 0.375}),
        ("int5", TINY | {"denoise": "mean", "pool_first": False, "norm": "bn"}),
        ("int5", TINY | {"time_steps": 1, "norm": "tdbn"}),
        ("fp32", LEVELS),
        ("int8", LEVELS | {"levels": 3, "width": 0.125, "pool_first": False}),
        ("int5", LEVELS | {"levels": 7, "encoder_stride": 1, "width": 0.375}),
    ],
)
def test_the_library_detects_what_pytorch_does(precision, options, tmp_path):
    detector = settled("suyolo", precision=precision, **options)
    assert_same_detections(detector, detector.export(tmp_path / "a.safetensors"))


@pytest.fixture(scope="module", params=[TINY, LEVELS], ids=["binary", "levels"])
def exported(request, tmp_path_factory):
    detector = settled("suyolo", precision="int5", **request.param)
    return detector, detector.export(tmp_path_factory.mktemp("files") / "a.safetensors")


@pytest.mark.parametrize("isa", cpu_isas())
def test_on_each_instruction_set(exported, isa, monkeypatch):
    monkeypatch.setenv("UWK_ISA", isa)
    with backend(isa):
        assert_same_detections(*exported)


def test_threads_share_a_model_and_their_number_changes_nothing(exported):
    expected = Detector.load(exported[1], threads=1)(IMAGES[0], 0.002, size=256)[0].boxes
    detector = Detector.load(exported[1], threads=3)
    with ThreadPoolExecutor(3) as pool:
        for (result,) in pool.map(lambda _: detector(IMAGES[0], 0.002, size=256), range(9)):
            np.testing.assert_array_equal(result.boxes, expected)


def without_torch(*arguments, cwd):
    """And without OpenCV, as in the runtime's own installation."""
    script = (
        "import sys; sys.modules.update(torch=None, cv2=None)\n"
        "from uwdetect.__main__ import run; run()"
    )
    command = [sys.executable, "-c", script, *map(os.fspath, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("suffix", ["safetensors", "onnx"])
def test_predict_and_val_need_no_torch(scenes, trained, suffix, tmp_path):
    detector = settled("suyolo", **TINY)
    detector._network = detector.network.with_classes(
        Detector.load(trained.best).names, [0] * 3
    ).eval()
    model = detector.export(tmp_path / f"a.{suffix}")
    clip = write_clip(tmp_path / "a.mp4", [IMAGES[1]] * 3)
    for command in (["predict", scenes / "images/val", clip, "--txt"], ["val", "--data", scenes]):
        done = without_torch(*command, "--model", model, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "runs/val/metrics.json").is_file()


def test_what_needs_torch_says_so(scenes, trained, tmp_path):
    for command in (["predict", scenes / "images/val"], ["train", "--data", scenes]):
        done = without_torch(*command, "--model", trained.best, cwd=tmp_path)
        assert done.returncode == 1 and "needs PyTorch, which is not installed" in done.stderr
