import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from battery import LAYOUTS, assert_near, laid_out, random_spikes, with_gradients
from uwkernels import accelerate, backend, nn
from uwkernels.accelerating.patching import patch_of
from uwkernels.backends import cpu_isas
from uwkernels.ops.checked_conv import planes
from uwkernels.ops.checked_conv.dense import dense_fire
from uwkernels.ops.checked_conv.registration import checked_conv, checked_conv2d
from uwkernels.ops.spike_conv.checks import make_geometry

PLANES = {
    "spikes": 1, "scaled": 1, "sums": 2, "seven": 3, "quarters": 3, "thirds": 2,
    "eight": 0, "negative": 0, "one odd": 0, "infinite": 0, "repeated": 0,
}  # fmt: skip


def inputs(kind, *shape):
    x = sum(random_spikes(*shape, rate=0.04) for _ in range(1 if PLANES[kind] == 1 else 3))
    last = {"sums": 3, "thirds": 3, "seven": 7, "quarters": 4, "eight": 8, "negative": -1}
    x.view(-1)[-1] = (last | {"one odd": 1 + 2**-20, "infinite": torch.inf}).get(kind, 1)
    x /= {"scaled": 0.7, "quarters": 4, "thirds": 3}.get(kind, 1)
    return torch.randn(shape[1:]).repeat(shape[0], 1, 1, 1, 1) if kind == "repeated" else x


@pytest.fixture(params=cpu_isas())
def _each_isa(request):
    with backend(request.param):
        yield


def assert_matches_conv2d(operands, shape, channels_last=True):
    def plain(x, *parameters):
        return torch.stack([F.conv2d(step, *parameters, *shape.options) for step in x])

    actual = with_gradients(lambda *a: checked_conv2d(*a, shape, channels_last), *operands)
    assert (actual[0].movedim(2, -1) if channels_last else actual[0]).is_contiguous()
    for a, e in zip(actual, with_gradients(plain, *operands), strict=True):
        assert_near(a, e)


@pytest.mark.usefixtures("_poisoned", "_each_isa")
@pytest.mark.parametrize("kind", PLANES)
@settings(max_examples=6)
@given(
    channels=st.sampled_from([6, 32, 80]), size=st.sampled_from([1, 3]), stride=st.integers(1, 2),
    groups=st.integers(1, 2), bias=st.booleans(), layout=st.sampled_from(LAYOUTS),
    steps=st.integers(1, 3), channels_last=st.booleans(),
)  # fmt: skip
def test_matches_conv2d(kind, channels, size, stride, groups, bias, layout, steps, channels_last):
    x = laid_out(inputs(kind, steps, 2, channels, 5, 19), layout)
    operands = x, torch.randn(32, channels // groups, size, size), torch.randn(32) if bias else None
    shape = make_geometry(operands[1], stride, 1, 1, groups)
    has_narrow_groups = groups == 2 and channels == 6
    expected = 0 if has_narrow_groups and PLANES[kind] > 1 else PLANES[kind]
    assert checked_conv(*operands, list(shape), True)[2][0] == expected
    if kind != "infinite":
        assert_matches_conv2d(operands, shape, channels_last)


@pytest.mark.usefixtures("_poisoned", "_each_isa")
@given(
    rate=st.sampled_from([0.2, 0.5, 1]),
    outputs=st.sampled_from([5, 48, 200]),
    most=st.sampled_from([3, 7]),
)
def test_digits_by_rows_and_by_tables(rate, outputs, most, monkeypatch):
    monkeypatch.setattr(planes, "_MOST_COST", 99)
    x = torch.randint(most + 1, (2, 3, 70, 17, 19)) * random_spikes(2, 3, 70, 17, 19, rate=rate)
    weight = torch.randn(outputs, 70, 3, 3)
    assert_matches_conv2d((x, weight, None), make_geometry(weight, 1, 1, 1, 1))


@pytest.mark.usefixtures("_poisoned", "_each_isa")
@given(
    channels=st.sampled_from([1, 7, 16, 600]), size=st.sampled_from([3, 5, 7, 9]),
    padding=st.integers(0, 8), more=st.tuples(st.integers(0, 30), st.integers(0, 20)),
    layout=st.sampled_from(LAYOUTS), bias=st.booleans(),
)  # fmt: skip
def test_depthwise(channels, size, padding, more, layout, bias):
    sides = (max(size - 2 * (padding % size), 1) + extra for extra in more)
    x, weight = torch.randn(2, 1, channels, *sides), torch.randn(channels, 1, size, size)
    operands = laid_out(x, layout), weight, torch.randn(channels) if bias else None
    assert_matches_conv2d(operands, make_geometry(weight, 1, padding % size, 1, channels))


@pytest.mark.parametrize("kind", ["spikes", "sums", "one odd"])
@pytest.mark.parametrize("rows", [(), (3,), (4, 70)])
def test_linear_layers(kind, rows):
    layer, x = torch.nn.Linear(50, 20), inputs(kind, *rows, 50)

    def call(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    expected = with_gradients(call, x, *layer.parameters())
    accelerate(layer)
    assert patch_of(layer) is not None
    for a, e in zip(with_gradients(call, x, *layer.parameters()), expected, strict=True):
        assert_near(a, e)


@pytest.mark.parametrize("kind", ["spikes", "sums", "repeated"])
@pytest.mark.parametrize("side", [1, 4])
def test_opcheck(kind, side):
    x, weight = inputs(kind, 2, 3, 8, side, side), torch.randn(4, 8, 1, 1)
    geometry = list(make_geometry(weight, 1, 0, 1, 1))
    torch.library.opcheck(
        dense_fire.op, (x, weight, None, None, None, geometry, list(nn.IF().constants().rule), 2)
    )
    torch.library.opcheck(
        checked_conv.op, (x.requires_grad_(), weight.requires_grad_(), None, geometry, True)
    )
