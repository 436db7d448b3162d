import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import uwkernels
from any_arguments import (
    SMALL,
    any_arguments,
    any_maps,
    maybe,
)
from battery import eighths
from uwkernels import ops
from uwkernels.nn import WTConv2d
from uwkernels.ops import wavelet_conv2d

LAYOUTS = [torch.contiguous_format, torch.channels_last]
# As a share of the largest value: float32's sums, or one rounding to half precision.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def layer(channels, device, *args, **options):
    """A layer whose scales differ from each other, and whose levels all matter."""
    module = WTConv2d(channels, channels, *args, **options)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module.to(device)


def results(module, x, grad):
    x = x.detach().requires_grad_()
    y = module(x)
    return y, *torch.autograd.grad(y, [x, *module.parameters()], grad)


@contextmanager
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def check(module, x, grad=None):
    """Compares the result and every gradient with the reference in float64."""
    if grad is None:
        grad = torch.randn_like(x[..., :: module.stride, :: module.stride])
    found = results(module, x, grad)
    with one_thread():  # float64 convolves a channel at a time, which threads only slow down
        exact = results(*(each.cpu().double() for each in (copy.deepcopy(module), x, grad)))
    for ours, theirs in zip(found, exact, strict=True):
        bound = TOLERANCE[ours.dtype] * np.abs(theirs.detach().numpy()).max(initial=1)
        assert_close(ours.cpu().double(), theirs, rtol=0, atol=bound)
    assert found[0].dtype == x.dtype
    return found


def interpreted():
    return uwkernels.backends.uses_triton(torch.empty(0))


@pytest.mark.parametrize("case", range(4))
def test_reproduces_the_published_layer(device, shared, case):
    with np.load(shared / "golden/wtconv.npz") as file:
        golden = {key[2:]: torch.tensor(file[key]) for key in file if key[0] == str(case)}
    channels, size, stride, bias, levels = golden["config"].tolist()
    module = WTConv2d(channels, channels, size, stride, bool(bias), levels)
    state = {key[6:]: value for key, value in golden.items() if key.startswith("state/")}
    module.load_state_dict(state, strict=True)
    found = results(module.to(device), golden["x"].to(device), golden["grad_y"].to(device))
    names = ["y", "grad_x", *(f"grad/{name}" for name, _ in module.named_parameters())]
    for name, value in zip(names, found, strict=True):
        assert_close(value.cpu(), golden[name], rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_dtypes_and_layouts(device, dtype, layout):
    x = torch.randn(2, 5, 7, 10, device=device, dtype=dtype).contiguous(memory_format=layout)
    y, grad_x, *_ = check(layer(5, device, 3, wt_levels=2), x)
    assert y.is_contiguous(memory_format=layout)
    assert grad_x.is_contiguous(memory_format=layout)


def test_parameters_in_the_inputs_dtype(device, dtype):
    check(layer(2, device, 3).to(dtype), torch.randn(1, 2, 4, 6, device=device, dtype=dtype))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 5, 9), {"base": False}),
        ((1, 2, 9, 6), {"kernel_size": 3, "stride": 3, "bias": False}),
        ((1, 2, 3, 5), {"kernel_size": 1, "wt_levels": 5}),
        ((1, 2, 1, 1), {"kernel_size": 7}),
        ((1, 2, 4, 4), {"kernel_size": 11}),
        ((1, 2, 4, 4), {"wt_levels": 0}),
        ((0, 2, 4, 4), {"stride": 2}),
    ],
    ids=str,
)
def test_options(device, layout, shape, options):
    x = torch.randn(shape, device=device).contiguous(memory_format=layout)
    check(layer(shape[1], device, **options), x)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("shape", "size", "levels"),
    [
        ((3, 40, 37, 70), 5, 3),
        ((1, 3, 301, 203), 3, 4),
        ((9, 70, 7, 7), 7, 2),
        ((2, 4, 33, 45), 3, 2),
        ((2, 2, 20, 9), 9, 1),
    ],
    ids=str,
)
def test_larger_images(device, layout, shape, size, levels):
    if interpreted():
        pytest.skip("too slow for Triton's interpreter")
    x = torch.randn(shape, device=device).contiguous(memory_format=layout)
    check(layer(shape[1], device, size, wt_levels=levels), x)


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 35), st.integers(1, 40), st.integers(1, 70)),
    size=st.sampled_from([1, 3, 5, 7]),
    stride=st.integers(1, 2),
    levels=st.integers(1, 4),
    base=st.booleans(),
    layout=st.sampled_from(LAYOUTS),
)
@pytest.mark.parametrize("isa", uwkernels.backends.cpu_isas())
def test_any_shape_on_the_cpu(isa, shape, size, stride, levels, base, layout):
    module = layer(shape[1], "cpu", size, stride, wt_levels=levels, base=base)
    with uwkernels.backend(isa):
        check(module, torch.randn(shape).contiguous(memory_format=layout))


def test_any_strides(device):
    module = layer(3, device, 3).to(memory_format=torch.channels_last)
    module.base_conv.weight.data = module.base_conv.weight.data.mT
    x = torch.randn(2, 4, 6, 7, device=device).permute(0, 3, 1, 2)[:, 1::2]
    y, *_ = check(module, x, torch.ones((), device=device).expand(x.shape))
    assert y.is_contiguous(memory_format=torch.channels_last)
    check(module, torch.randn(73, device=device)[1:].view(1, 3, 4, 6))


def test_gradients_of_only_some_operands(device):
    module, x = layer(2, device, 3, wt_levels=2), torch.randn(1, 2, 4, 6, device=device)
    _, grad_x, grad_weight, *_ = results(module, x, x)
    assert torch.equal(torch.autograd.grad(module(x), module.base_conv.weight, x)[0], grad_weight)
    module.requires_grad_(False)
    assert torch.equal(torch.autograd.grad(module(x.requires_grad_()), x, x)[0], grad_x)


def test_gradients_are_repeatable(device):
    if interpreted():
        pytest.skip("the interpreter runs one program at a time")
    module, x = layer(24, device, wt_levels=2), torch.randn(5, 24, 30, 30, device=device)
    first = results(module, x, x)
    with one_thread():
        assert_close(results(module, x, x), first, rtol=0, atol=0)


def test_a_nan_spreads_no_further_than_the_filters_reach(device):
    module, x = layer(2, device, 3), torch.randn(2, 2, 8, 10, device=device)
    x[0, 1, -1, -1] = torch.nan
    assert torch.equal(module(x).isnan(), copy.deepcopy(module).double()(x.double()).isnan())


def test_autocast_changes_nothing(device):
    module, x = layer(2, device, 3), torch.randn(1, 2, 4, 6, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        check(module, x)


def test_scales_default_to_one():
    x, weight, base = torch.randn(1, 2, 6, 6), torch.randn(8, 1, 3, 3), torch.randn(2, 1, 3, 3)
    scaled = wavelet_conv2d(x, [weight], [torch.ones(1, 8, 1, 1)], base, torch.ones(1, 2, 1, 1))
    assert torch.equal(wavelet_conv2d(x, [weight], base_weight=base), scaled)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_registration(layout):
    x = torch.randn(2, 2, 5, 6).contiguous(memory_format=layout)
    weights = [torch.randn(channels, 1, 3, 3) for channels in (8, 8, 2)]
    scales = [torch.randn(1, channels, 1, 1) for channels in (8, 8, 2)]
    operands = (x, weights, scales, torch.randn(2), 2, 2)
    grad = torch.randn(2, 2, 3, 3)
    torch.library.opcheck(
        torch.ops.uwkernels.wavelet_conv2d_backward, (grad, *operands, True, True)
    )
    for tensor in (x, *weights, *scales, operands[3]):
        tensor.requires_grad_()
    torch.library.opcheck(torch.ops.uwkernels.wavelet_conv2d, operands)


def test_compiles_whole_for_any_size(device):
    torch.compiler.reset()
    module = layer(2, device, 3)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in [(3, 2, 4, 6), (4, 2, 5, 3)]:
        x = torch.randn(shape, device=device)
        assert_close(results(compiled, x, x), results(module, x, x), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_replays_as_a_cuda_graph():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        module, x = layer(5, "cuda", 3, wt_levels=2), torch.randn(2, 5, 7, 10, device="cuda")
        results(module, x, x)
        with torch.cuda.graph(graph, stream=stream):
            found = results(module, x, x)
        x.normal_()
        graph.replay()
        assert_close(found, results(module, x, x), rtol=0, atol=0)


def test_a_checkpoint_of_another_wavelet_is_refused():
    state = WTConv2d(2, 2).state_dict()
    for filters in (torch.randn(8, 1, 4, 4), -state["wt_filter"]):
        with pytest.raises(ValueError, match="Haar"):
            WTConv2d(2, 2).load_state_dict(state | {"wt_filter": filters})


X, WEIGHT = torch.ones(1, 2, 4, 4), torch.ones(8, 1, 3, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: WTConv2d(2, 4), ValueError, "in_channels to equal out_channels"),
        (lambda: WTConv2d(2, 2, 4), ValueError, "odd kernel_size"),
        (lambda: WTConv2d(2, 2, wt_levels=0, base=False), ValueError, "wt_levels"),
        (lambda: WTConv2d(3, 3)(X), ValueError, r"weights\[0\] of shape \[8, 1, 5, 5\]"),
        (lambda: wavelet_conv2d(X, WEIGHT), TypeError, "to be a list"),
        (lambda: wavelet_conv2d(X, []), ValueError, "at least one level"),
        (lambda: wavelet_conv2d(X, [WEIGHT], []), ValueError, "1 scales"),
        (lambda: wavelet_conv2d(X, [WEIGHT[..., :2, :2]]), ValueError, "odd kernel size"),
        (lambda: wavelet_conv2d(X, [WEIGHT.to("meta")]), ValueError, "on cpu"),
        (lambda: wavelet_conv2d(X, [WEIGHT], bias=torch.ones(2)), ValueError, "base_weight"),
        (lambda: wavelet_conv2d(X, [WEIGHT], stride=0), ValueError, "stride"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@st.composite
def wavelet_conv2d_calls(draw):
    x = eighths(*any_maps(draw)[1:])
    channels, size, levels = x.shape[1], draw(st.sampled_from([1, 3, 5, 7, 9])), range(draw(SMALL))
    base = maybe(draw, eighths(channels, 1, size, size))
    return ops.wavelet_conv2d, {
        "x": x,
        "weights": [eighths(4 * channels, 1, size, size) for _ in levels],
        "scales": maybe(draw, [eighths(1, 4 * channels, 1, 1) for _ in levels]),
        "base_weight": base,
        "base_scale": None if base is None else maybe(draw, eighths(1, channels, 1, 1)),
        "bias": None if base is None else maybe(draw, eighths(channels)),
        "stride": draw(SMALL),
    }


TestAnyArguments = any_arguments(wavelet_conv2d_calls)
