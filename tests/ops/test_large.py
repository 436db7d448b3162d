"""Tensors of over 2**31 elements. They need 18 GB: run `pytest -m large` with one worker."""

import pytest
import torch

from battery import LAYOUTS, assert_near, eighths, laid_out, random_spikes
from uwkernels import freeze, nn, ops

pytestmark = [pytest.mark.large, pytest.mark.parametrize("layout", LAYOUTS[:2])]

# Three images of 2**20 elements take turns, so an index that wraps around meets another one.
SHAPE, COPIES = (1, 3, 64, 128, 128), 684


def enlarged(x):
    large = torch.empty_strided((1, 3 * COPIES, *x.shape[2:]), x.stride(), dtype=x.dtype)
    large.unflatten(1, (COPIES, 3)).copy_(x[:, None])
    assert large.numel() > 2**31
    return large


def assert_repeats(large, small):
    large, small = (y.words if isinstance(y, ops.PackedSpikes) else y for y in (large, small))
    for copy in (0, COPIES // 2, COPIES - 2, COPIES - 1):
        assert_near(large[:, 3 * copy : 3 * copy + 3].detach(), small.detach(), torch.float32)


def on_images(op):
    return lambda x: op(x[0]).unsqueeze(0)


FLOATS = {
    "IF": lambda: nn.IF(0.5),
    "SeBN": lambda: nn.SeBN(64, 1),
    "NormFire": lambda: nn.NormFire(nn.SeBN(64, 1), nn.IF()),
    "SpikeConv2d": lambda: nn.SpikeConv2d(64, 64, 3, padding=1, bias=False),
    "depthwise": lambda: nn.SpikeConv2d(64, 64, 3, padding=1, groups=64, bias=False),
    "WTConv2d": lambda: nn.WTConv2d(64, 64, 3),
}


@pytest.mark.parametrize("name", FLOATS)
def test_layers_and_their_gradients(layout, name):
    layer, results = FLOATS[name](), []
    small = laid_out(random_spikes(*SHAPE, rate=0.1), layout)
    for x in (small, enlarged(small)):
        x = (x.squeeze(0) if name == "WTConv2d" else x).detach().requires_grad_()
        y = layer(x)
        if results:
            assert_repeats(y.view(1, *y.shape[-4:]), results[0])
        results.append(y.detach().view(1, *y.shape[-4:])[:, :3].clone())
        edge = torch.autograd.graph.get_gradient_edge(y)
        del y  # to make room for the gradient
        grad, *others = torch.autograd.grad(edge, [x, *layer.parameters()], x.detach())
        results += [grad.view(1, *grad.shape[-4:]), others]
    assert_repeats(results[4], results[1])
    for total, part in zip(results[5], results[2], strict=True):
        assert_near(total / COPIES, part, torch.float16)  # a float32 sum of 2**25 terms


def test_haar(layout):
    small = laid_out(eighths(*SHAPE), layout)
    bands = on_images(ops.haar_dwt)(enlarged(small))
    assert_repeats(bands, on_images(ops.haar_dwt)(small))
    assert_repeats(on_images(ops.haar_idwt)(bands), small)


@pytest.mark.parametrize("form", [torch.bool, torch.float32], ids=str)
def test_bits(layout, form):
    small = laid_out(random_spikes(*SHAPE, dtype=form), layout)
    assert_repeats(ops.spike_denoise(enlarged(small)), ops.spike_denoise(small))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_frozen(layout, precision):
    model = torch.nn.Sequential(nn.IF(), nn.SpikeConv2d(64, 64, 1, bias=False), nn.IF())
    model[1].weight.data = eighths(64, 64, 1, 1)
    small = laid_out(eighths(*SHAPE), layout)
    frozen = freeze(model, small, precision)
    assert_repeats(frozen(enlarged(small)), frozen(small))
