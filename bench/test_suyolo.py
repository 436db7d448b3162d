"""The full-size network at 320 px, with its statistics settled so that it fires as when trained."""

import functools

import pytest
import torch

import machine
import uwkernels
from battery import settle
from peers import JellyIF, PlainIF, compiled, onnx_runner, without_our_kernels
from suyolo import SUYOLO
from uwkernels.nn import SpikeConv2d
from workloads import assert_as_close_as, autocast, count_work, images, precision, relative_error

ONNX_PEERS = ("onnxruntime", "openvino")
DIRECT = ", called directly"  # not inside a CUDA graph of the benchmark's


def settled_model(device, denoise=True, for_int8=False):
    """The model, and images for it."""
    pictures = images(16 if device.type == "cuda" else 4, 320)
    pictures, model = pictures.to(device), SUYOLO(4, denoise=denoise).to(device)
    pictures = (pictures * 32).round() / 32
    if for_int8:  # each channel's step is then 1/256, so that int8 holds its weights exactly
        for conv in model.modules():
            if isinstance(conv, SpikeConv2d):
                conv.weight.data[:, 0, 0, 0] = 127 / 256
    return settle(model, pictures), pictures


def in_torch(who, model):
    if who.startswith("ours"):
        return model
    plain = without_our_kernels(model, JellyIF if who.startswith("SpikingJelly") else PlainIF)
    if who == "compiled" and model.training and next(model.parameters()).is_cpu:
        # The compiler's gradient of this small pooling indexes out of bounds, in torch 2.14.
        pool = plain.to_stride16[1].pool
        pool.forward = torch.compiler.disable(pool.forward)
    return compiled(plain) if who == "compiled" else plain


def peak_memory(run, device):
    return f", peak {machine.peak_bytes(run, device) / 1e9:.2f} GB"


def only_where_it_applies(who, device):
    if device.type == "cuda" and who.startswith(ONNX_PEERS):
        pytest.skip("ONNX Runtime and OpenVINO are CPU peers")
    if device.type == "cpu" and who.endswith(DIRECT):
        pytest.skip("CUDA graphs are for a GPU")


@pytest.mark.parametrize(
    ("who", "denoise"),
    [
        (who, True)
        for who in (
            "compiled",
            "SpikingJelly",
            "ours",
            "ours" + DIRECT,
            "ours, not frozen",
            *ONNX_PEERS,
        )
    ]
    + [(who, False) for who in ("compiled", "ours", *ONNX_PEERS)],
)
@torch.no_grad()
def test_inference(measure, device, tmp_path, denoise, who):
    only_where_it_applies(who, device)
    model, x = settled_model(device, denoise)
    x = x if device.type == "cuda" else x[:1]
    (dense, rate), exact = count_work(model, x, SpikeConv2d), model(x)
    assert rate >= 0.1

    frozen = who in ("ours", "ours" + DIRECT)
    net = uwkernels.freeze(model, x, precision(device)) if frozen else in_torch(who, model)
    if who == "ours":
        net.replays = False  # `measure` records the graph; the model's own would hide its memory

    def run(net=net):
        with autocast(device):
            return net(x)

    plain = run(without_our_kernels(model))
    run = onnx_runner(who, net, x, tmp_path) if who in ONNX_PEERS else run
    assert_as_close_as(plain, run(), exact, 1e-6)
    work = f"SU-YOLO inference, batch {len(x)}, {'with' if denoise else 'without'} the denoiser"
    unseen = who.endswith(DIRECT) or who in ONNX_PEERS  # their memory is not torch's to count
    note = f"{rate:.0%} firing{'' if unseen else peak_memory(run, device)}"
    measure(
        work, who, run, operations=machine.spike_operations(device, dense, rate), note=note,
        rounds=20 if frozen else 6, graph=not who.endswith(DIRECT),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("who", "denoise"),
    [
        (who, denoise)
        for denoise in (True, False)
        for who in ("ours", "openvino bf16", "openvino int8", "openvino int8 bf16")
    ],
)
@torch.no_grad()
def test_int8_inference(measure, device, tmp_path, denoise, who):
    only_where_it_applies(who, device)
    model, x = settled_model(device, denoise, for_int8=True)
    x = x if device.type == "cuda" else x[:1]
    (dense, rate), exact = count_work(model, x, SpikeConv2d), model(x)
    assert rate >= 0.1
    if who == "ours":
        net = uwkernels.freeze(model, x, "int8")
        net.replays = False
        run = functools.partial(net, x)
        assert max(map(relative_error, run(), exact)) < 1e-6
    else:
        run = onnx_runner(who, without_our_kernels(model), x, tmp_path)
        # Its rounding flips spikes, and an untrained network spreads that everywhere.
        assert run()[0].std().item() == pytest.approx(exact[0].std().item(), rel=0.2)
    work = f"SU-YOLO int8, batch {len(x)}, {'with' if denoise else 'without'} the denoiser"
    operations = machine.spike_operations(device, dense, rate) / 2  # twice the lanes
    measure(work, who, run, operations=operations, note=f"{rate:.0%} firing", rounds=10)


@pytest.mark.parametrize(
    "who", ["compiled", "ours", "SpikingJelly", "ours" + DIRECT, "SpikingJelly" + DIRECT]
)
def test_training_step(measure, device, who):
    only_where_it_applies(who, device)
    x = images(16 if device.type == "cuda" else 4, 320)
    model, x = SUYOLO(4).to(device), x.to(device)
    net = in_torch(who, model)
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, 0.9, fused=True)

    def loss_of(net):
        with autocast(device):
            return sum(maps.float().var((2, 3)).mean() for maps in net(x))

    def run():
        loss_of(net).backward()
        optimizer.step()
        optimizer.zero_grad()

    assert loss_of(net).item() == pytest.approx(loss_of(model).item(), rel=0.02)
    with torch.no_grad():
        dense, rate = count_work(model, x, SpikeConv2d)
    operations = dense + 2 * machine.spike_operations(device, dense, rate)
    note = peak_memory(run, device).removeprefix(", ")
    work = f"SU-YOLO training step, batch {len(x)}"
    graph = not who.endswith(DIRECT)
    measure(work, who, run, operations=operations, note=note, rounds=3, graph=graph)
    assert all(parameter.isfinite().all() for parameter in net.parameters())
