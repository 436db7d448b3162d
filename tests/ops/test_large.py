"""Tensors of over 2**31 elements. They need 18 GB: run `pytest -m large` with one worker."""

import math

import pytest
import torch

from battery import LAYOUTS, assert_near, eighths, laid_out, random_spikes
from uwkernels import freeze, nn, ops

pytestmark = [pytest.mark.large, pytest.mark.parametrize("layout", LAYOUTS[:2])]

# Three images of 2**20 elements take turns, so an index that wraps around meets another one.
SHAPE, COPIES = (1, 3, 64, 128, 128), 684
assert math.prod(SHAPE) * COPIES > 2**31


def repeated(x, copies=COPIES):
    large = torch.empty_strided((1, 3 * copies, *x.shape[2:]), x.stride(), dtype=x.dtype)
    large.unflatten(1, (copies, 3)).copy_(x[:, None])
    return large


def assert_repeats(large, small):
    assert torch.equal(sampled(large), sampled(small))


def on_images(op):
    return lambda x: op(x.squeeze(0)).unsqueeze(0)


LAYERS = {
    "IF": lambda: nn.IF(0.5),
    "SeBN": lambda: nn.SeBN(64, 1),
    "NormFire": lambda: nn.NormFire(nn.SeBN(64, 1), nn.IF()),
    "SpikeConv2d": lambda: nn.SpikeConv2d(64, 64, 3, padding=1, bias=False),
    "depthwise": lambda: nn.SpikeConv2d(64, 64, 3, padding=1, groups=64, bias=False),
    "WTConv2d": lambda: nn.WTConv2d(64, 64, 3),
}


def sampled(y):
    """Its first, middle and last images, as a copy."""
    y = y.words if isinstance(y, ops.PackedSpikes) else y.detach()
    return y.unflatten(1, (-1, 3))[:, [0, y.shape[1] // 6, -1]]


def results(layer, small, copies, input_gradient):
    """Only two large tensors fit at a time, so the gradient is the input, moved on by an image."""
    memory = repeated(small, copies + 1)
    x, upstream = memory[:, :-3].requires_grad_(input_gradient), memory[:, 1:-2]
    y = on_images(layer)(x) if isinstance(layer, nn.WTConv2d) else layer(x)
    output, edge = sampled(y), torch.autograd.graph.get_gradient_edge(y)
    del y
    grads = torch.autograd.grad(edge, [x] * input_gradient + list(layer.parameters()), upstream)
    maps = [output, *map(sampled, grads[:input_gradient])]
    return maps, [total / copies for total in grads[input_gradient:]]


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(layout, name):
    layer, small = LAYERS[name](), laid_out(random_spikes(*SHAPE, rate=0.1), layout)
    # Where the input's gradient is PyTorch's, its copies would not fit.
    ours = name != "depthwise" and (name, layout) != ("SpikeConv2d", "contiguous")
    maps, sums = results(layer, small, COPIES, ours)
    small_maps, small_sums = results(layer, small, 1, ours)
    for actual, expected in zip(maps, small_maps, strict=True):
        assert_near(actual, expected)
    for actual, expected in zip(sums, small_sums, strict=True):
        assert_near(actual, expected, torch.float16)  # float32 sums of 2**25 terms


def test_haar(layout):
    small = laid_out(eighths(*SHAPE), layout)
    bands = on_images(ops.haar_dwt)(repeated(small))
    assert_repeats(bands, on_images(ops.haar_dwt)(small))
    assert_repeats(on_images(ops.haar_idwt)(bands), small)


@pytest.mark.parametrize("form", [torch.bool, torch.float32], ids=str)
def test_bits(layout, form):
    small = laid_out(random_spikes(*SHAPE, dtype=form), layout)
    assert_repeats(ops.spike_denoise(repeated(small)), ops.spike_denoise(small))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_frozen(layout, precision):
    model = torch.nn.Sequential(nn.IF(), nn.SpikeConv2d(64, 64, 1, bias=False), nn.IF())
    model[1].weight.data = eighths(64, 64, 1, 1)
    small = laid_out(eighths(*SHAPE), layout)
    frozen = freeze(model, small, precision)
    assert_repeats(frozen(repeated(small)), frozen(small))
