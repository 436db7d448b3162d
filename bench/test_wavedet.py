"""WaveDet's inference against itself unfrozen, and against Ultralytics' YOLOv8n."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import uwkernels
from peers import ultralytics
from wavedet import WaveDet
from workloads import assert_as_close_as, autocast, precision

CLASSES, SIZE = 4, 640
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
    net = torch.compile(model) if who == "compiled" else model
    net = uwkernels.freeze(model, images, precision(device)) if who == "ours" else net

    def run(net=net, plain=who in ("plain PyTorch", "compiled")):
        with autocast(device), uwkernels.backend("reference") if plain else nullcontext():
            return net(images)

    assert_as_close_as(run(model, True), run(), exact, 1e-4)
    with FlopCounterMode(display=False) as counter:
        run(model, True)
    operations = counter.get_total_flops() / 2
    measure(f"{WORK}, batch {len(images)}", who, run, operations=operations)


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@torch.no_grad()
def test_yolov8n(measure, device, images, layout, tmp_path):
    tasks = ultralytics("nn.tasks", tmp_path)
    model = tasks.DetectionModel("yolov8n.yaml", nc=CLASSES, verbose=False)
    memory_format = torch.contiguous_format if layout == "contiguous" else torch.channels_last
    model = settled(model, images).fuse(verbose=False).to(memory_format=memory_format)
    model.model[-1].training = True  # its head then stops at the raw maps, as ours does
    images = images.contiguous(memory_format=memory_format)
    with autocast(device):
        measure(f"{WORK}, batch {len(images)}", f"YOLOv8n, {layout}", lambda: model(images))
