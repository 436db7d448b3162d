"""The included slim SU-YOLO against the detectors that a robot's builder would pick instead."""

import functools
import subprocess
import sys

import pytest
import torch

from peers import onnx_runner, yolo
from uwdetect import Detector
from workloads import images

WORK = "slim SU-YOLO in int5, 320 px, against YOLO"


@pytest.fixture
def picture(device):
    if device.type != "cpu":
        pytest.skip("OpenVINO is a CPU peer")
    return images(1, 320).contiguous()


def ours(precision, picture):
    """Trained, with its denoiser."""
    model = Detector.load("suyolo-uodd", device="cpu", precision=precision).module()
    return functools.partial(model, picture)


@pytest.mark.parametrize(
    ("peers", "precision"),
    [("floats", "int5"), ("floats", "int8"), ("floats", "fp32"), ("int8", "int5")],
)
def test_ours(measure, picture, peers, precision):
    who = "ours" if precision == "int5" else f"ours, {precision}"
    measure(f"{WORK} in OpenVINO's {peers}", who, ours(precision, picture), rounds=50)


@pytest.mark.parametrize("form", ["fp32", "bf16", "int8", "int8 bf16"])
@pytest.mark.parametrize("name", ["YOLOv8n", "YOLO26n"])
@torch.no_grad()
def test_yolo(measure, picture, name, form, tmp_path):
    model = yolo(name.lower(), images(4, 320), tmp_path)
    run = onnx_runner(f"openvino {form}", model, picture, tmp_path)
    assert run()[0].std().item() == pytest.approx(model(picture)[0].std().item(), rel=0.3)
    peers = "int8" if "int8" in form else "floats"
    measure(f"{WORK} in OpenVINO's {peers}", f"{name} {form}", run, rounds=50)


@pytest.mark.parametrize("who", ["ours", "one thread"])
@pytest.mark.parametrize("others", [1, 3])
def test_a_busy_machine(measure, picture, others, who):
    """Many frames make a round, since the fastest single one would hide the waiting."""
    frame, threads = ours("int5", picture), torch.get_num_threads()
    spin = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(spin) for _ in range(others * threads // 2)]
    try:
        torch.set_num_threads(threads if who == "ours" else 1)
        work = f"500 frames of slim SU-YOLO in int5, beside {len(processes)} busy processes"
        measure(work, who, lambda: [frame() and None for _ in range(500)], rounds=2)
    finally:
        torch.set_num_threads(threads)
        for process in processes:
            process.kill()
            process.wait()
