import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from any_arguments import (
    SMALL,
    WIDTHS,
    any_arguments,
    any_maps,
    any_spikes,
    maybe,
)
from battery import (
    LAYOUTS,
    assert_matches_reference,
    assert_near,
    eighths,
    laid_out,
    needs_gpu,
    random_spikes,
    with_gradients,
)
from programs import fused
from uwkernels import nn, ops
from uwkernels.freezing.program.layer import Layer, Neuron
from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.ops.spike_conv.checks import make_geometry

# Inputs and outputs of a group, and groups.
CHANNELS = st.sampled_from(
    [(3, 5, 1), (16, 16, 1), (33, 47, 1), (64, 64, 1), (40, 150, 1), (128, 96, 1),
     (16, 16, 4), (32, 32, 2), (5, 3, 3), (1, 1, 24), (1, 1, 139), (8, 48, 2)]
)  # fmt: skip
KERNELS = st.sampled_from([(1, 1), (3, 3), (2, 3), (5, 1)])
OPTIONS = st.fixed_dictionaries(
    {
        "stride": st.sampled_from([1, 2, (1, 3)]),
        "padding": st.sampled_from([0, 1, (3, 2)]),
        "dilation": st.sampled_from([1, (1, 2)]),
    }
)


@given(
    channels=CHANNELS, kernel=KERNELS, options=OPTIONS, layout=st.sampled_from(LAYOUTS),
    weights_per_step=st.booleans(), bias=st.sampled_from([None, (), (2,)]),
    rate=st.sampled_from([0.02, 0.15, 0.95]),
)  # fmt: skip
def test_matches_reference(
    device, dtype, channels, kernel, options, layout, weights_per_step, bias, rate
):
    inputs, outputs, groups = channels
    spikes = random_spikes(2, 2, inputs * groups, 6, 9, rate=rate, device=device, dtype=dtype)
    weight = torch.randn(2, outputs * groups, inputs, *kernel).to(device, dtype)
    bias = None if bias is None else torch.randn(*bias, outputs * groups).to(device, dtype)

    def run(*tensors):
        return ops.spike_conv2d(*tensors, **options, groups=groups)

    operands = laid_out(spikes, layout), weight if weights_per_step else weight[0], bias
    currents, *_ = assert_matches_reference(run, *operands, dtype=dtype)
    assert currents.dtype == dtype
    assert currents.is_contiguous() or layout.endswith("channels_last")
    assert currents.stride(2) == 1 or not layout.endswith("channels_last")


@given(
    channels=CHANNELS, kernel=KERNELS, steps=st.sampled_from([1, 2, 3, 4, 8]),
    shortcut=st.booleans(), neuron=st.sampled_from([None, nn.IF(), nn.LIF(reset=None)]),
    rate=st.sampled_from([0.15, 0.95]),
)  # fmt: skip
def test_epilogue(device, dtype, channels, kernel, steps, shortcut, neuron, rate):
    inputs, outputs, groups = channels
    conv = nn.SpikeConv2d(inputs * groups, outputs * groups, kernel, padding=1, groups=groups)
    norm = nn.SeBN(outputs * groups, steps, eps=0).eval()
    for tensor in (conv.weight, conv.bias, norm.weight, norm.bias, norm.running_mean):
        tensor.data = eighths(*tensor.shape)
    # Few weights, so that sums are exact in half precision too.
    conv.weight.data *= torch.rand_like(conv.weight) < 12 / conv.weight[0].numel()
    conv.to(device), norm.to(device)
    spikes = random_spikes(steps, 2, inputs * groups, 5, 7, rate=rate, device=device)
    with torch.no_grad():
        with uwkernels.backend("reference"):
            currents = norm(conv(spikes))
            added = eighths(*currents.shape, device=device, dtype=dtype) if shortcut else None
            currents = currents + added if shortcut else currents
            expected = currents if neuron is None else ops.pack_spikes(neuron(currents)).words
        actual = fused(conv, norm, neuron, dtype)(ops.pack_spikes(spikes), added)
    if neuron is None:
        assert_near(actual, expected)
    else:
        assert torch.equal(actual.words, expected)


def int8_conv(weight, groups=1, rule=None):
    shape = make_geometry(weight.float(), 1, 1, 1, groups)
    ones = torch.ones(1, len(weight), device=weight.device)
    return PreparedLayer(
        Layer("spikes", weight, shape, 1, ones, 0 * ones, neuron=rule and Neuron.of(rule))
    )


@given(channels=CHANNELS, kernel=KERNELS, rate=st.sampled_from([0.02, 0.3, 0.95]))
def test_int8_sums_are_exact(device, channels, kernel, rate):
    inputs, outputs, groups = channels
    spikes = random_spikes(3, 2, inputs * groups, 6, 9, rate=rate, device=device)
    weight = torch.randint(-128, 128, (outputs * groups, inputs, *kernel), dtype=torch.int8)
    expected = F.conv2d(spikes.flatten(0, 1).cpu().double(), weight.double(), None, 1, 1, 1, groups)
    actual = int8_conv(weight.to(device), groups)(spikes)
    assert actual.dtype == torch.float32
    assert torch.equal(actual.flatten(0, 1).cpu().double(), expected)


@pytest.mark.parametrize("value", [-128, 127])
def test_int8_cannot_overflow(device, value):
    weight = torch.full((40, 1024, 3, 3), value, dtype=torch.int8, device=device)
    sums = int8_conv(weight)(torch.ones(1, 1, 1024, 3, 3, device=device))
    assert sums[0, 0, :, 1, 1].tolist() == [value * 1024 * 9] * 40


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (64, 128), (256, 256)])
@needs_gpu
def test_int8_that_fills_a_cuda_device(inputs, outputs):
    weight = torch.randint(-128, 128, (outputs, inputs, 3, 3), dtype=torch.int8, device="cuda")
    spikes, neuron = random_spikes(4, 8, inputs, 96, 80, device="cuda"), nn.IF(threshold=300)
    sums = F.conv2d(spikes.flatten(0, 1).double(), weight.double(), padding=1).unflatten(0, (4, 8))
    expected = ops.pack_spikes(neuron(sums.round().float()))
    assert torch.equal(
        int8_conv(weight, rule=neuron.constants().rule)(spikes).words, expected.words
    )


@pytest.mark.parametrize(("stride", "padding"), [(1, 1), (2, 1), (3, 0)])
def test_input_gradient_of_large_maps(device, stride, padding):
    """With stride 1, a CPU takes Winograd's way."""
    spikes = laid_out(random_spikes(2, 2, 32, 27, 30, device=device), "channels_last")
    weight = torch.randn(48, 32, 3, 3).to(device)
    assert_matches_reference(lambda *a: ops.spike_conv2d(*a, None, stride, padding), spikes, weight)


@pytest.mark.parametrize("rate", [0.02, 0.6])  # a CPU adds by rows at one, by tables at the other
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(16, 16, 1), (64, 136, 1), (20, 20, 20)])
def test_many_blocks_of_pixels(device, inputs, outputs, groups, rate):
    if outputs > 100 and uwkernels.backends.uses_triton(torch.empty(0)):
        pytest.skip("Triton's interpreter takes over a minute for this layer")
    spikes = random_spikes(2, 3, inputs, 17, 23, rate=rate, device=device)
    weight = torch.randn(outputs, inputs // groups, 3, 3).to(device)
    conv = functools.partial(ops.spike_conv2d, padding=1, groups=groups)
    first = assert_matches_reference(conv, spikes, weight)
    again = with_gradients(conv, spikes, weight)
    assert torch.equal(first[2], again[2])  # the weight gradient is repeatable


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "stride"),
    [
        (16, 16, 3, 2),
        (32, 3, 1, 1),
        (64, 64, 3, 1),
        (64, 128, 3, 2),
        (192, 64, 1, 1),
        (256, 256, 3, 1),
    ],
)
@pytest.mark.parametrize("form", [torch.float32, torch.bfloat16], ids=str)
@needs_gpu
def test_sizes_that_fill_a_cuda_device(form, inputs, outputs, size, stride):
    spikes = random_spikes(4, 8, inputs, 96, 80, device="cuda", dtype=form)
    weight = torch.randn(outputs, inputs, size, size).to("cuda", form)
    operands = laid_out(spikes, "channels_last"), weight
    # In float64, since cuDNN's float32 gradient is less exact than ours at these sizes.
    assert_matches_reference(
        lambda *a: ops.spike_conv2d(*a, None, stride, 1),
        *operands,
        dtype=form,
        oracle=torch.float64,
    )


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (64, 128), (256, 256)])
@needs_gpu
@torch.no_grad()
def test_firing_that_fills_a_cuda_device(inputs, outputs):
    conv, neuron = nn.SpikeConv2d(inputs, outputs, 3, 2, 1, bias=False).cuda(), nn.IF()
    conv.weight.copy_(eighths(*conv.weight.shape) - 0.25)
    spikes = random_spikes(4, 8, inputs, 96, 80, rate=0.05, device="cuda")
    with uwkernels.backend("reference"):
        expected = ops.pack_spikes(neuron(conv(spikes)))
    assert torch.equal(fused(conv, None, neuron, torch.bfloat16)(spikes).words, expected.words)


def test_float_bool_and_packed_spikes_agree(device):
    spikes, weight = (
        random_spikes(2, 1, 20, 5, 5, device=device),
        eighths(7, 20, 3, 3, device=device),
    )
    expected = ops.spike_conv2d(spikes, weight)
    for form in (spikes.bool(), spikes.half(), ops.pack_spikes(spikes)):
        assert torch.equal(ops.spike_conv2d(form, weight), expected)


def test_only_bits_are_kept_for_backward(device):
    spikes = random_spikes(2, 2, 64, 8, 8, device=device).requires_grad_()
    conv, kept = nn.SpikeConv2d(64, 1, 1).to(device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes), lambda x: x):
        conv(spikes)
    assert sum(kept) == spikes.numel() // 8 + conv.weight.nbytes


def test_autocast(device):
    conv, spikes = nn.SpikeConv2d(8, 8, 3).to(device), random_spikes(2, 1, 8, 5, 5, device=device)
    with torch.autocast(device.type, torch.float16):
        currents = conv(spikes)
    currents.sum().backward()
    assert (currents.dtype, conv.weight.grad.dtype) == (torch.float16, torch.float32)
    assert_near(currents, conv(spikes))


@pytest.mark.parametrize("padding", ["same", "valid"])
@torch.no_grad()
def test_named_padding(padding):
    conv, spikes = nn.SpikeConv2d(4, 3, (3, 2), 1, padding, (1, 2)), random_spikes(1, 2, 4, 5, 6)
    expected = F.conv2d(spikes[0], conv.weight, conv.bias, 1, padding, (1, 2))
    assert_near(conv(spikes)[0], expected)
    assert_near(uwkernels.freeze(conv, spikes)(spikes)[0], expected)


def test_empty_batch(device):
    spikes, weight = torch.empty(2, 0, 4, 5, 5, device=device), eighths(3, 4, 3, 3, device=device)
    assert_matches_reference(ops.spike_conv2d, spikes, weight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spikes": torch.full((2, 1, 4, 5, 5), 2.0)}, "0 or 1, got 2.0"),
        ({"spikes": torch.ones(2, 1, 3, 5, 5)}, "4 input channels, got 3"),
        ({"spikes": torch.ones(2, 1, 4, 2, 5)}, "at least 3x3, got 2x5"),
        ({"weight": torch.ones(3, 6, 4, 3, 3)}, "weights for 2 steps, got 3"),
        ({"weight": torch.ones(6, 4, 3, 3, device="meta")}, "on cpu, got it on meta"),
        ({"bias": torch.ones(5)}, r"bias of shape \[6\], got \[5\]"),
        ({"groups": 4}, "divide 6 outputs, got 4"),
        ({"stride": 2, "padding": "same"}, 'stride 1 .* padding="same"'),
        ({"stride": 0}, "stride .* got 0"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"spikes": torch.ones(2, 1, 4, 5, 5), "weight": torch.ones(6, 4, 3, 3), **change}
    with pytest.raises(ValueError, match=f"spike_conv2d: expected .*{message}"):
        ops.spike_conv2d(**arguments)


@st.composite
def spike_conv2d_calls(draw):
    steps, images, channels, height, width = any_maps(draw)
    groups = draw(st.sampled_from([1, 1, 1, 2, 5, channels]))
    inputs = -(-channels // groups)
    outputs = groups * draw(SMALL if groups > 5 else WIDTHS)
    kernel, stride, dilation = (draw(st.tuples(n, n)) for n in (st.integers(1, 4), SMALL, SMALL))
    padding = [
        max(draw(st.integers(0, 4)), (d * (k - 1) + 2 - side) // 2)
        for side, k, d in zip((height, width), kernel, dilation, strict=True)
    ]
    each_step = st.sampled_from([(), (steps,)])
    return ops.spike_conv2d, {
        "spikes": any_spikes(draw, (steps, images, inputs * groups, height, width)),
        "weight": eighths(*draw(each_step), outputs, inputs, *kernel),
        "bias": maybe(draw, eighths(*draw(each_step), outputs)),
        "stride": stride,
        "padding": tuple(padding),
        "dilation": dilation,
        "groups": groups,
    }


TestAnyArguments = any_arguments(spike_conv2d_calls)
