import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from any_arguments import (
    FLAG,
    SMALL,
    WIDTHS,
    any_arguments,
    any_shape,
    maybe,
)
from battery import LAYOUTS, assert_matches_reference, assert_near, eighths, laid_out, random_spikes
from uwkernels import nn, ops

SHAPES = st.sampled_from([(2, 3, 5, 7), (1, 33, 4, 4), (3, 16, 9, 11), (9, 260), (2, 1, 300)])


def tables(steps, channels, device):
    """Running mean and variance, weight and bias."""
    return [torch.rand(steps, channels).to(device) + offset for offset in (-0.5, 0.5, 0.5, -0.3)]


@given(
    steps=st.sampled_from([1, 4]), shape=SHAPES, layout=st.sampled_from(LAYOUTS),
    training=st.booleans(), n=st.sampled_from([1, 2]),
)  # fmt: skip
def test_matches_reference(device, dtype, steps, shape, layout, training, n):
    x = laid_out((torch.randn(steps, *shape) + 1).to(device, dtype), layout)
    mean, var, weight, bias = tables(steps, shape[1], device)

    def run(x, weight, bias):
        return ops.sebn(x, mean.clone(), var.clone(), weight, bias, training, n=n)

    y, *_ = assert_matches_reference(run, x, weight, bias, dtype=dtype)
    assert y.dtype == dtype


@given(
    steps=st.sampled_from([3, 4, 10]), shape=SHAPES, layout=st.sampled_from(LAYOUTS),
    training=st.booleans(), form=st.sampled_from(["plain", "shortcut", "repeat"]),
)  # fmt: skip
def test_fused_with_neuron(device, dtype, steps, shape, layout, training, form):
    torch.manual_seed(steps)
    rows = 1 if form == "repeat" else steps
    module = nn.NormFire(nn.SeBN(shape[1], rows, n=2), nn.IF(surrogate="atan"), steps // rows)
    module.to(device).train(training)
    x, shortcut = (laid_out(torch.randn(rows, *shape).to(device, dtype), layout) for _ in range(2))

    def run(x, shortcut, weight, bias):
        parameters = {"norm.weight": weight, "norm.bias": bias}
        return torch.func.functional_call(module, parameters, (x, shortcut))

    shortcut = shortcut if form == "shortcut" else None
    assert_matches_reference(run, x, shortcut, *tables(rows, shape[1], device)[2:], dtype=dtype)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("channels", "repeat"), [(16, 4), (16, 1), (136, 1)])
def test_sizes_that_fill_a_device(real_device, channels, repeat, layout):
    module = nn.NormFire(nn.SeBN(channels, 4 // repeat), nn.IF(surrogate="atan"), repeat)
    # A few distinct values, none of which brings a potential near the threshold.
    x = torch.randint(-2, 3, (4 // repeat, 640 // channels, channels, 80, 80)).float()
    x = laid_out(x.to(real_device), layout)
    assert_matches_reference(module.to(real_device), x)
    assert_matches_reference(module.norm, x)


@pytest.mark.parametrize("repeat", [1, 3])
def test_fused_equals_its_parts(repeat):
    steps = 3 // repeat
    module = nn.NormFire(nn.SeBN(5, steps), nn.LIF(decay_input=False), repeat)
    x, shortcut = torch.randn(2, steps, 2, 5, 4, 4)
    assert torch.equal(module(x, shortcut), module.simplified()(x, shortcut))


@pytest.mark.parametrize("dim", range(5))
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_broadcast_gradients(device, layout, dim):
    x = laid_out(torch.randn(2, 2, 3, 4, 5).to(device, torch.float16), layout)
    norm = nn.SeBN(3, 2).to(device).eval()

    def run(x):
        y = norm(x)
        y.register_hook(lambda grad: grad.contiguous().narrow(dim, 0, 1).expand_as(grad))
        return y

    assert_matches_reference(run, x, dtype=x.dtype)


def test_is_batch_norm_of_each_step():
    x = torch.randn(3, 4, 5, 6, 6, dtype=torch.float64)
    weight, bias = torch.randn(2, 3, 5, dtype=torch.float64)
    expected = [F.batch_norm(x[t], None, None, weight[t] / 2, bias[t], True) for t in range(3)]
    actual = ops.sebn(x, None, None, weight, bias, training=True, n=4)
    torch.testing.assert_close(actual, torch.stack(expected))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_running_statistics_survive_a_large_mean(device, layout):
    x = laid_out(torch.randn(2, 3, 4, 80, 75).to(device) + 1000, layout)
    norm = nn.SeBN(4, 2, momentum=0.25).to(device)
    plain = copy.deepcopy(norm)
    var, mean = torch.var_mean(x.double(), (1, 3, 4), correction=0)
    norm(x)
    with uwkernels.backend("reference"):
        plain(x)
    for module in (norm, plain):
        assert_near(module.running_mean, 0.25 * mean)
        assert_near(module.running_var, 0.75 + 0.25 * var)


def test_an_empty_batch_leaves_the_statistics(device):
    norm = nn.SeBN(4, 2).to(device)
    assert_matches_reference(norm, torch.empty(2, 0, 4, 3, 3, device=device))
    assert torch.equal(norm.running_var, torch.ones_like(norm.running_var))


@pytest.mark.parametrize("conv_bias", [None, torch.arange(6.0)])
def test_folding(conv_bias):
    spikes, weight = random_spikes(3, 2, 5, 6, 6), torch.randn(6, 5, 3, 3)
    norm = tables(3, 6, "cpu")
    expected = ops.sebn(ops.spike_conv2d(spikes, weight, conv_bias), *norm, n=2)
    assert_near(ops.spike_conv2d(spikes, *ops.fold_sebn(weight, conv_bias, *norm, n=2)), expected)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"sebn: expected weight .* \[3, 5\], got \[4, 5\]"):
        nn.SeBN(5, 4)(torch.ones(3, 2, 5, 1, 1))
    with pytest.raises(ValueError, match="sebn: expected running_mean and running_var"):
        ops.sebn(torch.ones(3, 2, 5), None, None)
    with pytest.raises(ValueError, match="n > 0"):
        ops.sebn(torch.ones(3, 2, 5), None, None, training=True, n=0)


@pytest.mark.parametrize(("channels", "width", "repeat"), [(16, 64, 1), (5, 66, 1), (32, 64, 3)])
def test_narrow_layers_on_large_maps(real_device, channels, width, repeat):
    """A CPU then takes several pixels for one row."""
    steps = 2 if repeat == 1 else 1
    fire = nn.NormFire(nn.SeBN(channels, steps, eps=0), nn.IF(), repeat).to(real_device).eval()
    x = laid_out(eighths(steps, 1, channels, 65, width, device=real_device), "channels_last")

    def run(x, weight):
        return torch.func.functional_call(fire, {"norm.weight": weight}, (x,))

    assert_matches_reference(run, x, eighths(steps, channels, device=real_device))


def norm_arguments(steps, channels):
    names = "running_mean", "running_var", "weight", "bias"
    return dict(zip(names, tables(steps, channels, "cpu"), strict=True)) | {"eps": 0.25, "n": 2}


@st.composite
def sebn_calls(draw):
    x = eighths(*any_shape(draw))
    options = {"training": draw(FLAG), "momentum": 0.1}
    return ops.sebn, {"x": x} | norm_arguments(len(x), x.shape[2]) | options


@st.composite
def fold_sebn_calls(draw):
    weight = eighths(draw(WIDTHS), 2, 3, 3)
    conv = {"conv_weight": weight, "conv_bias": maybe(draw, eighths(len(weight)))}
    return ops.fold_sebn, conv | norm_arguments(draw(SMALL), len(weight))


@st.composite
def norm_fire_calls(draw):
    shape, repeat, packed = any_shape(draw), draw(SMALL), draw(FLAG)
    shape = shape if repeat == 1 else (1, *shape[1:])

    def run(x, shortcut, repeat):
        module = nn.NormFire(nn.SeBN(shape[2], shape[0], eps=0), nn.IF(), repeat, packed).eval()
        spikes = module(x, shortcut)
        return ops.unpack_spikes(spikes) if isinstance(spikes, ops.PackedSpikes) else spikes

    return run, {"x": eighths(*shape), "shortcut": maybe(draw, eighths(*shape)), "repeat": repeat}


TestAnyArguments = any_arguments(sebn_calls, fold_sebn_calls, norm_fire_calls)
