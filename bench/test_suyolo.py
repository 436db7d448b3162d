"""The full-size network at 320 px, with its statistics settled so that it fires as when trained."""

import pytest
import torch

import uwkernels
from battery import settle
from peers import JellyIF, PlainIF, onnx_runner, without_our_kernels
from suyolo import SUYOLO
from uwkernels.nn import SpikeConv2d
from uwkernels.ops.packing.registration import as_packed, unpack_spikes
from workloads import images, relative_error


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
    plain = without_our_kernels(model, JellyIF if who == "SpikingJelly" else PlainIF)
    if who == "SpikingJelly":
        return plain
    return torch.compile(plain)


def peak_memory(run, device):
    if device.type != "cuda":
        return ""
    run()
    torch.cuda.reset_peak_memory_stats()
    run()
    return f", peak {torch.cuda.max_memory_allocated() / 1e9:.2f} GB"


@pytest.mark.parametrize(
    "who", ["ours", "ours, not frozen", "SpikingJelly", "compiled", "onnxruntime", "openvino"]
)
@pytest.mark.parametrize("denoise", [True, False], ids=["denoiser", "bare"])
@torch.no_grad()
def test_inference(measure, device, tmp_path, denoise, who):
    gpu = device.type == "cuda"
    if gpu and who in ("onnxruntime", "openvino"):
        pytest.skip("ONNX Runtime and OpenVINO are CPU peers")
    model, x, note = settled_model(device, denoise)
    x = x if gpu else x[:1]
    rate, expected = firing_rate(model, x), model(x)
    assert rate >= 0.1

    if who in ("onnxruntime", "openvino"):
        run = onnx_runner(who, without_our_kernels(model), x, tmp_path)
    else:
        net = (
            uwkernels.freeze(model, x, "bf16" if gpu else "fp32")
            if who == "ours"
            else in_torch(who, model)
        )

        def run():
            with torch.autocast(device.type, torch.bfloat16, gpu and who != "ours", False):
                return net(x)

    # In bfloat16, currents round and some spikes flip: only tests/ can compare those exactly.
    errors = [relative_error(a, e) for a, e in zip(run(), expected, strict=True)]
    assert max(errors) < (0.7 if gpu else 1e-6)
    work = f"SU-YOLO inference, batch {len(x)}, {'with' if denoise else 'without'} the denoiser"
    note = f"{note}, {rate:.1%} firing{peak_memory(run, device)}"
    measure(work, who, run, note=note, rounds=20 if who == "ours" else 6)


@pytest.mark.parametrize("who", ["ours", "SpikingJelly", "compiled"])
def test_training_step(measure, device, who):
    x, source = images(16 if device.type == "cuda" else 4, 320)
    model, x, note = SUYOLO(4).to(device), x.to(device), f"{source} images"
    net = in_torch(who, model)
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, 0.9, fused=True)

    def loss_of(net):
        with torch.autocast(device.type, torch.bfloat16, device.type == "cuda", False):
            return sum(maps.float().square().mean() for maps in net(x))

    def run():
        loss_of(net).backward()
        optimizer.step()
        optimizer.zero_grad()

    assert loss_of(net).item() == pytest.approx(loss_of(model).item(), rel=0.01)
    note += peak_memory(run, device)
    measure(f"SU-YOLO training step, batch {len(x)}", who, run, note=note, rounds=3)
