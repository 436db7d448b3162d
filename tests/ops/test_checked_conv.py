import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from battery import LAYOUTS, assert_near, laid_out, random_spikes, with_gradients
from uwkernels import accelerate, nn
from uwkernels.accelerating.patching import patch_of
from uwkernels.ops.checked_conv.dense import dense_fire
from uwkernels.ops.checked_conv.registration import checked_conv, checked_conv2d
from uwkernels.ops.spike_conv.checks import make_geometry

PLANES = {"spikes": 1, "sums": 2, "four": 0, "negative": 0, "one odd": 0, "repeated": 0}


def inputs(kind, *shape):
    x = sum(random_spikes(*shape, rate=0.1) for _ in range(1 if kind == "spikes" else 3))
    last = {"spikes": 1, "sums": 3, "four": 4, "negative": -1, "one odd": 1 + 2**-20}
    x.view(-1)[-1] = last.get(kind, 0)
    return torch.randn(shape[1:]).repeat(shape[0], 1, 1, 1, 1) if kind == "repeated" else x


@pytest.mark.usefixtures("_poisoned")
@pytest.mark.parametrize("kind", PLANES)
@given(
    channels=st.sampled_from([6, 32, 40]), size=st.sampled_from([1, 3]), stride=st.integers(1, 2),
    groups=st.integers(1, 2), bias=st.booleans(), layout=st.sampled_from(LAYOUTS),
    steps=st.integers(1, 3),
)  # fmt: skip
def test_matches_conv2d(kind, channels, size, stride, groups, bias, layout, steps):
    x = laid_out(inputs(kind, steps, 2, channels, 5, 6), layout)
    operands = x, torch.randn(10, channels // groups, size, size), torch.randn(10) if bias else None
    shape = make_geometry(operands[1], stride, 1, 1, groups)
    assert checked_conv(*operands, list(shape))[2] == PLANES[kind]

    def plain(x, *parameters):
        return torch.stack([F.conv2d(step, *parameters, *shape.options) for step in x])

    actual = with_gradients(lambda *a: checked_conv2d(*a, shape), *operands)
    for a, e in zip(actual, with_gradients(plain, *operands), strict=True):
        assert_near(a, e)


@pytest.mark.parametrize("kind", ["spikes", "sums", "one odd"])
@pytest.mark.parametrize("rows", [(), (3,), (4, 70)])
def test_linear_layers(kind, rows):
    layer, x = torch.nn.Linear(50, 20), inputs(kind, *rows, 50)

    def call(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    expected = with_gradients(call, x, *layer.parameters())
    accelerate(torch.nn.Sequential(nn.IF(), layer))
    assert patch_of(layer) is not None
    for a, e in zip(with_gradients(call, x, *layer.parameters()), expected, strict=True):
        assert_near(a, e)


@pytest.mark.parametrize("kind", ["spikes", "sums", "repeated"])
@pytest.mark.parametrize("side", [1, 4])
def test_opcheck(kind, side):
    x, weight = inputs(kind, 2, 3, 8, side, side), torch.randn(4, 8, 1, 1)
    geometry = list(make_geometry(weight, 1, 0, 1, 1))
    torch.library.opcheck(
        dense_fire, (x, weight, None, None, None, geometry, list(nn.IF().rule()), 2)
    )
    torch.library.opcheck(
        checked_conv, (x.requires_grad_(), weight.requires_grad_(), None, geometry)
    )
