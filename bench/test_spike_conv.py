"""Against dense convolution in both layouts. Our times include rearranging the weights."""

import pytest
import torch
import torch.nn.functional as F

from uwkernels import ops
from workloads import channels_last, random_spikes, relative_error, working_dtype

WHO = ["ours", "ours, from floats", "dense", "dense, channels-last"]

# Inputs, outputs, side, kernel, stride, groups.
MAIN = (256, 256, 40, 3, 1, 1)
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
    measure(work, who, lambda: conv(x, weight, *options))
