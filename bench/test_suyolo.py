"""The full-size network at 320 px, with its statistics settled so that it fires as when trained."""

import pytest
import torch

import uwkernels
from battery import settle
from peers import JellyIF, PlainIF, onnx_runner, without_our_kernels
from suyolo import SUYOLO
from uwkernels.nn import SpikeConv2d
from uwkernels.ops.packing.registration import as_packed, unpack_spikes
from workloads import assert_as_close_as, autocast, images, precision

ONNX_PEERS = ("onnxruntime", "openvino")
DIRECT = ", called directly"  # not inside a CUDA graph of the benchmark's


def settled_model(device, denoise=True):
    """The model, images for it, and a note on them."""
    pictures, source = images(16 if device.type == "cuda" else 4, 320)
    pictures, model = pictures.to(device), SUYOLO(4, denoise=denoise).to(device)
    pictures = (pictures * 32).round() / 32
    return settle(model, pictures), pictures, f"{source} images"


def firing_rate(model, x):
    """Of the convolutions' inputs, weighted by their multiply-adds."""
    rates, work = [], []

    def note(conv, inputs, output):
        rates.append(unpack_spikes(as_packed("", inputs[0])).mean().item())
        work.append(output.numel() * conv.weight[0].numel())

    hooks = [m.register_forward_hook(note) for m in model.modules() if isinstance(m, SpikeConv2d)]
    model(x)
    for hook in hooks:
        hook.remove()
    return sum(rate * amount for rate, amount in zip(rates, work, strict=True)) / sum(work)


def in_torch(who, model):
    if who.startswith("ours"):
        return model
    plain = without_our_kernels(model, JellyIF if who.startswith("SpikingJelly") else PlainIF)
    return torch.compile(plain) if who == "compiled" else plain


def peak_memory(run, device):
    if device.type != "cuda":
        return ""
    run()
    torch.cuda.reset_peak_memory_stats()
    run()
    return f", peak {torch.cuda.max_memory_allocated() / 1e9:.2f} GB"


def only_where_it_applies(who, device):
    if device.type == "cuda" and who in ONNX_PEERS:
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
    + [(who, False) for who in ("compiled", "ours", "openvino")],
)
@torch.no_grad()
def test_inference(measure, device, tmp_path, denoise, who):
    only_where_it_applies(who, device)
    model, x, note = settled_model(device, denoise)
    x = x if device.type == "cuda" else x[:1]
    rate, exact = firing_rate(model, x), model(x)
    assert rate >= 0.1

    frozen = who in ("ours", "ours" + DIRECT)
    net = uwkernels.freeze(model, x, precision(device)) if frozen else in_torch(who, model)
    if who == "ours":
        net.replayer = None  # `measure` records the graph; the model's own would hide its memory

    def run(net=net):
        with autocast(device):
            return net(x)

    plain = run(without_our_kernels(model))
    run = onnx_runner(who, net, x, tmp_path) if who in ONNX_PEERS else run
    assert_as_close_as(plain, run(), exact, 1e-6)
    work = f"SU-YOLO inference, batch {len(x)}, {'with' if denoise else 'without'} the denoiser"
    note = f"{note}, {rate:.1%} firing{'' if who.endswith(DIRECT) else peak_memory(run, device)}"
    measure(work, who, run, note=note, rounds=20 if frozen else 6, graph=not who.endswith(DIRECT))


@pytest.mark.parametrize(
    "who", ["compiled", "ours", "SpikingJelly", "ours" + DIRECT, "SpikingJelly" + DIRECT]
)
def test_training_step(measure, device, who):
    only_where_it_applies(who, device)
    x, source = images(16 if device.type == "cuda" else 4, 320)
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
    note = f"{source} images{peak_memory(run, device)}"
    work = f"SU-YOLO training step, batch {len(x)}"
    measure(work, who, run, note=note, rounds=3, graph=not who.endswith(DIRECT))
    assert all(parameter.isfinite().all() for parameter in net.parameters())
