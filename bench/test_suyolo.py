"""The full-size network at 320 px, with its statistics settled so that it fires as when trained."""

import functools
from contextlib import nullcontext

import pytest
import torch

import machine
import uwkernels
from battery import settle
from peers import JellyIF, PlainIF, compiled, onnx_runner, without_our_kernels
from suyolo import SUYOLO
from uwkernels.freezing.passes.integers import LARGEST_WEIGHT
from uwkernels.nn import SpikeConv2d
from workloads import assert_as_close_as, autocast, count_work, images, precision, relative_error

ONNX_PEERS = ("onnxruntime", "openvino")
DENOISING = "ours, with the denoiser"
DIRECT = ", called directly"  # not inside a CUDA graph of the benchmark's


def settled_model(device, width=1.0, integers=None):
    """The model without its denoiser, which peers have no kernel for, and images for it.

    With `integers`, a precision, its weights are normal, span that range, and are held exactly.
    """
    pictures = images(16 if device.type == "cuda" else 4, 320)
    pictures, model = pictures.to(device), SUYOLO(4, width, denoise=False).to(device)
    pictures = (pictures * 32).round() / 32
    for conv in model.modules():
        if integers and isinstance(conv, SpikeConv2d):
            largest, weight = LARGEST_WEIGHT[integers], conv.weight.data
            weight.normal_(0, largest / 3.5).round_().clamp_(-largest, largest)
            weight[:, 0, 0, 0] = largest
            weight /= 2 * (largest + 1)
    return settle(model, pictures), pictures


def with_denoiser(model, width=1.0):
    whole = SUYOLO(4, width).to(next(model.parameters()).device).eval()
    whole.load_state_dict(model.state_dict())
    for ours, theirs in zip(norms_of(whole), norms_of(model), strict=True):
        ours.eps = theirs.eps
    return whole


def norms_of(model):
    return [module for module in model.modules() if hasattr(module, "eps")]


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
    "who",
    [
        "compiled",
        "SpikingJelly",
        "ours",
        "ours" + DIRECT,
        DENOISING,
        "ours, not frozen",
        *ONNX_PEERS,
    ],
)
@torch.no_grad()
def test_inference(measure, device, tmp_path, who):
    only_where_it_applies(who, device)
    model, x = settled_model(device)
    model, x = with_denoiser(model) if who == DENOISING else model, one_batch(x)
    (dense, rate), exact = count_work(model, x, SpikeConv2d), model(x)
    assert rate >= 0.1

    frozen = who in ("ours", "ours" + DIRECT, DENOISING)
    net = uwkernels.freeze(model, x, precision(device)) if frozen else in_torch(who, model)
    if frozen:  # `measure` records the graph, unless the model is called directly
        net.replays = who.endswith(DIRECT)

    def run(net=net):
        with autocast(device):
            return net(x)

    plain = run(without_our_kernels(model))
    run = onnx_runner(who, net, x, tmp_path) if who in ONNX_PEERS else run
    assert_as_close_as(plain, run(), exact, 1e-6)
    # Only memory that torch allocates can be counted, and the engine has its own.
    unseen = who.endswith(DIRECT) or who in ONNX_PEERS or (frozen and device.type == "cpu")
    note = f"{rate:.0%} firing{'' if unseen else peak_memory(run, device)}"
    measure(
        f"SU-YOLO inference, batch {len(x)}", who, run,
        operations=machine.spike_operations(device, dense, rate), note=note,
        rounds=20 if frozen else 6, graph=not who.endswith(DIRECT),
    )  # fmt: skip


def one_batch(x):
    return x if x.is_cuda else x[:1]


def on_isa(isa, run):
    with uwkernels.backend(isa):
        return run()


@pytest.mark.parametrize(
    "who",
    ["ours", "ours, avx512", "ours, avx2", "openvino bf16", "openvino int8", "openvino int8 bf16"],
)
@pytest.mark.parametrize("integers", LARGEST_WEIGHT)
@torch.no_grad()
def test_integer_inference(measure, device, tmp_path, integers, who):
    only_where_it_applies(who, device)
    model, x = settled_model(device, integers=integers)
    x, isa = one_batch(x), who.partition(", ")[2]
    if isa and (x.is_cuda or isa not in uwkernels.backends.cpu_isas()):
        pytest.skip(f"needs a CPU with {isa}")
    (_, rate), exact = count_work(model, x, SpikeConv2d), model(x)
    assert rate >= 0.1
    if who.startswith("ours"):
        with uwkernels.backend(isa) if isa else nullcontext():
            net = uwkernels.freeze(model, x, integers)
        net.replays = False
        run = functools.partial(net, x)
        run = functools.partial(on_isa, isa, run) if isa else run
        assert max(map(relative_error, run(), exact)) < 1e-6
    else:
        run = onnx_runner(who, without_our_kernels(model), x, tmp_path)
        # Its rounding flips spikes, and an untrained network spreads that everywhere.
        assert run()[0].std().item() == pytest.approx(exact[0].std().item(), rel=0.2)
    measure(f"SU-YOLO {integers}, batch {len(x)}", who, run, note=f"{rate:.0%} firing", rounds=10)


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
