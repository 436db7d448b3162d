"""Against dense convolution in both layouts. Our times include rearranging the weights."""

import functools

import pytest
import torch
import torch.nn.functional as F

import machine
from uwkernels import nn, ops
from uwkernels.freezing.passes.integers import quantised
from uwkernels.freezing.program.layer import Layer
from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.ops.spike_conv.checks import make_geometry
from workloads import channels_last, random_spikes, relative_error, working_dtype

WHO = ["ours", "ours, from floats", "dense", "dense, channels-last"]

# Inputs, outputs, side, kernel, stride, groups.
MAIN = (256, 256, 40, 3, 1, 1)
RATES = (0.01, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.9)
ODD = [
    (3, 17, 97, 3, 1, 1),
    (24, 40, 57, 5, 1, 1),
    (48, 100, 61, 3, 2, 1),
    (130, 70, 33, 1, 1, 1),
    (96, 96, 29, 3, 1, 4),
    (200, 333, 15, 3, 1, 1),
    (520, 520, 7, 3, 1, 1),
    (72, 72, 45, 3, 1, 72),
]


@pytest.mark.parametrize("who", WHO)
@pytest.mark.parametrize(
    ("shape", "rate"),
    [(MAIN, rate) for rate in (0.05, 0.15, 0.3, 0.9)] + [(shape, 0.15) for shape in ODD],
    ids=str,
)
def test_spike_conv(measure, device, shape, rate, who):
    if device.type == "cuda" and rate != 0.15:
        pytest.skip("on a GPU the firing rate does not matter")
    inputs, outputs, side, size, stride, groups = shape
    spikes = random_spikes(
        (4, 16 if device.type == "cuda" else 1, inputs, side, side), rate, device
    )
    weight = torch.randn(outputs, inputs // groups, size, size).to(device, working_dtype(device))
    options = (None, stride, size // 2, 1, groups)
    expected = F.conv2d(spikes.flatten(0, 1), weight, *options)

    spikes = spikes if who == "dense" else channels_last(spikes)
    if who == "dense, channels-last":
        weight = weight.contiguous(memory_format=torch.channels_last)
    x = {"ours": ops.pack_spikes(spikes), "ours, from floats": spikes}.get(
        who, spikes.flatten(0, 1)
    )
    conv = ops.spike_conv2d if who.startswith("ours") else F.conv2d
    error = relative_error(conv(x, weight, *options).reshape(expected.shape), expected)
    assert error < (1e-5 if weight.dtype == torch.float32 else 1e-2)
    form = f"{inputs}>{outputs}, {side} px, {size}x{size}/{stride}, {groups} groups"
    work = f"conv {form}, {rate:.0%} firing"
    operations = machine.spike_operations(device, expected.numel() * weight[0].numel(), rate)
    moved = expected.nbytes + weight.nbytes
    measure(work, who, lambda: conv(x, weight, *options), moved=moved, operations=operations)


@pytest.mark.parametrize("who", ["ours", "ours, int8", "dense, channels-last"])
@pytest.mark.parametrize("rate", RATES)
@torch.no_grad()
def test_frozen_spike_conv(measure, device, rate, who):
    """The weights are rearranged beforehand."""
    if device.type == "cuda" and rate != 0.15:
        pytest.skip("on a GPU the firing rate does not matter")
    inputs, outputs, side, size, _, _ = MAIN
    shape = (4, 16 if device.type == "cuda" else 1, inputs, side, side)
    spikes = channels_last(random_spikes(shape, rate, device))
    conv = nn.SpikeConv2d(inputs, outputs, size, padding=1, bias=False).to(device, spikes.dtype)
    weight = conv.weight.contiguous(memory_format=torch.channels_last)
    run = functools.partial(F.conv2d, spikes.flatten(0, 1), weight, padding=1)
    expected = run()
    if who.startswith("ours"):
        layer = Layer("spikes", conv.weight.float(), make_geometry(conv.weight, 1, 1, 1, 1))
        layer = quantised(layer, "int8") if who.endswith("int8") else layer
        run = functools.partial(PreparedLayer(layer, spikes.dtype), ops.pack_spikes(spikes))
    assert relative_error(run().reshape(expected.shape), expected) < 1e-2
    operations = machine.spike_operations(device, expected.numel() * weight[0].numel(), rate)
    operations /= 2 if who.endswith("int8") else 1
    measure(f"frozen conv {inputs}>{outputs}, {rate:.0%} firing", who, run, operations=operations)
