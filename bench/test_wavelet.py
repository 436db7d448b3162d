"""The wavelet ops against their plain PyTorch forms."""

import pytest
import torch
from torch.nn import functional as F

import uwkernels
from peers import plain_wtconv
from uwkernels.nn import WTConv2d
from uwkernels.ops import haar_dwt, haar_idwt
from uwkernels.ops.wavelet import reference

LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
CONTENDERS = ["ours", "eager", "compiled"]
# Batch on a CPU, channels, image size, kernel size, levels. A GPU's batch is 16.
MAIN = (4, 64, 80, 5, 2)
OTHERS = [(8, 1024, 7, 7, 1), (8, 384, 14, 5, 3), (4, 96, 57, 3, 3), (1, 3, 640, 5, 2)]


def assert_agrees(found, expected):
    tolerance = 1e-4 if found.dtype == torch.float32 else 2e-2
    assert (found.float() - expected).norm() <= tolerance * expected.norm()


def time_wtconv(measure, device, case, layout, backward, who):
    batch, channels, size, kernel_size, levels = case
    batch, dtype = (16, torch.bfloat16) if device.type == "cuda" else (batch, torch.float32)
    layer = WTConv2d(channels, channels, kernel_size, wt_levels=levels).to(device, dtype)
    x = torch.randn(batch, channels, size, size, device=device, dtype=dtype)
    x = x.contiguous(memory_format=LAYOUTS[layout]).requires_grad_(backward)
    grad = torch.randn_like(x)
    forward = layer if who == "ours" else lambda x: plain_wtconv(layer, x)
    if who == "compiled":
        forward = torch.compile(forward, fullgraph=True)

    def run(forward=forward):
        with torch.set_grad_enabled(backward):
            y = forward(x)
        return torch.autograd.grad(y, [x, *layer.parameters()], grad) if backward else [y]

    with uwkernels.backend("reference"):
        exact = run(layer)
    for found, expected in zip(run(), exact, strict=True):
        assert_agrees(found, expected.float())
    work = f"WTConv2d {list(x.shape)} {kernel_size}x{kernel_size}, {levels} levels, {layout}"
    work += ", forward and backward" if backward else ", forward"
    passes = 3 if backward else 1
    taps = kernel_size**2 * (1 + sum(4**-level for level in range(levels)))
    moved, operations = (5 if backward else 2) * x.nbytes, passes * taps * x.numel()
    measure(work, who, run, moved=moved, operations=operations)


@pytest.mark.parametrize("who", CONTENDERS)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "training"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_wtconv(measure, device, layout, backward, who):
    time_wtconv(measure, device, MAIN, layout, backward, who)


@pytest.mark.parametrize("who", ["ours", "eager"])
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "training"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", OTHERS, ids=str)
def test_wtconv_other_shapes(measure, device, case, layout, backward, who):
    if device.type == "cuda" and case not in OTHERS[1:2]:
        pytest.skip("on a GPU, only one further WTConv2d shape is timed")
    time_wtconv(measure, device, case, layout, backward, who)


@pytest.mark.parametrize("who", CONTENDERS)
@pytest.mark.parametrize("inverse", [False, True], ids=["dwt", "idwt"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_haar(measure, device, layout, inverse, who):
    batch, size, dtype = (16, 320, torch.bfloat16) if device.type == "cuda" else (4, 160, None)
    x = torch.randn(batch, 64, size, size, device=device, dtype=dtype)
    x = x.contiguous(memory_format=LAYOUTS[layout])
    filters = WTConv2d(64, 64).wt_filter.to(x)
    work = f"{'haar_idwt' if inverse else 'haar_dwt'} {list(x.shape)}, {layout}"
    source, expected = (haar_dwt(x), x) if inverse else (x, reference.haar_dwt(x))
    convolution = F.conv_transpose2d if inverse else F.conv2d
    plain = (lambda x: reference.haar_idwt(x, size, size)) if inverse else reference.haar_dwt
    op = {
        "ours": haar_idwt if inverse else haar_dwt,
        "eager": lambda x: convolution(x, filters, stride=2, groups=64),
        "compiled": torch.compile(plain, fullgraph=True),
    }[who]
    assert_agrees(op(source), expected.float())
    measure(work, who, lambda: op(source), moved=2 * x.nbytes)
