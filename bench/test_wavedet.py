"""WaveDet's inference against itself in other runtimes, and against Ultralytics' YOLOv8n."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import uwkernels
from peers import compiled, onnx_runner, yolo
from wavedet import WaveDet
from workloads import assert_as_close_as, autocast, precision

CLASSES, SIZE = 4, 640
RUNTIMES = ["onnxruntime", "openvino", "openvino bf16"]
WORK = f"WaveDet inference, {SIZE}x{SIZE}"


@pytest.fixture
def images(device):
    batch = 16 if device.type == "cuda" else 1
    images = torch.rand(batch, 3, SIZE, SIZE, device=device)
    return images.contiguous(memory_format=torch.channels_last)  # as a decoded photo is


def settled(model, images):
    """In evaluation mode with true statistics; without them, activations fade to nothing."""
    torch.optim.swa_utils.update_bn([images], model.to(images.device))
    return model.eval()


@pytest.mark.parametrize("who", ["ours", "unfrozen", "plain PyTorch", "compiled"])
@torch.no_grad()
def test_wavedet(measure, device, images, who):
    model = settled(WaveDet(CLASSES), images)
    exact = model(images)
    net = compiled(model) if who == "compiled" else model
    net = uwkernels.freeze(model, images, precision(device)) if who == "ours" else net

    def run(net=net, plain=who in ("plain PyTorch", "compiled")):
        with autocast(device), uwkernels.backend("reference") if plain else nullcontext():
            return net(images)

    assert_as_close_as(run(model, True), run(), exact, 1e-4)
    with FlopCounterMode(display=False) as counter:
        run(model, True)
    operations = counter.get_total_flops() / 2
    measure(f"{WORK}, batch {len(images)}", who, run, operations=operations)


@torch.no_grad()
def test_yolov8n(measure, device, images, tmp_path):
    model = yolo("yolov8n", images, tmp_path).to(memory_format=torch.channels_last)
    with autocast(device):
        measure(f"{WORK}, batch {len(images)}", "YOLOv8n in PyTorch", lambda: model(images))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", ["WaveDet", "YOLOv8n"])
@torch.no_grad()
def test_other_runtimes(measure, device, images, name, runtime, tmp_path):
    if device.type != "cpu":
        pytest.skip("ONNX Runtime and OpenVINO are CPU peers")
    model = (
        settled(WaveDet(CLASSES), images)
        if name == "WaveDet"
        else yolo("yolov8n", images, tmp_path)
    )
    run = onnx_runner(runtime, model, images.contiguous(), tmp_path)
    assert run()[0].std().item() == pytest.approx(model(images)[0].std().item(), rel=0.1)
    who = runtime if name == "WaveDet" else f"{name} in {runtime}"
    measure(f"{WORK}, batch {len(images)}", who, run)
