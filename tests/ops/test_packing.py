import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import uwkernels
from any_arguments import (
    BATCH,
    SMALL,
    WIDTHS,
    any_arguments,
    any_maps,
    any_shape,
    any_spikes,
)
from battery import LAYOUTS, laid_out, needs_gpu, random_spikes
from uwkernels import ops

DTYPES = [torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    channels=st.sampled_from([1, 8, 31, 32, 33, 40, 64, 300, 520]),
    rest=st.sampled_from([(), (1, 1), (5, 7), (18, 30), (0, 3)]),
    form=st.sampled_from(DTYPES),
)
def test_round_trip(device, layout, channels, rest, form):
    spikes = laid_out(random_spikes(3, 2, channels, *rest, device=device, dtype=form), layout)
    packed = ops.pack_spikes(spikes)
    with uwkernels.backend("reference"):
        assert torch.equal(packed.words, ops.pack_spikes(spikes).words)
        assert torch.equal(ops.unpack_spikes(packed, form), spikes)
    assert packed.shape == spikes.shape
    assert torch.equal(ops.unpack_spikes(packed, form), spikes)


def test_bit_order_and_negative_zero(device):
    spikes = torch.full((1, 1, 34), -0.0, device=device)
    spikes[0, 0, [0, 2, 31, 33]] = 1
    assert ops.pack_spikes(spikes).words.tolist() == [[[5 - 2**31, 2]]]


@pytest.mark.parametrize("value", [0.5, 2.0, -1.0, torch.nan, torch.inf, 1e-7])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("form", DTYPES[1:])
@pytest.mark.parametrize("isa", uwkernels.backends.cpu_isas())
def test_other_values_are_an_error(isa, form, layout, value):
    spikes = laid_out(random_spikes(2, 2, 37, 3, 3, dtype=form), layout)
    spikes[1, 1, 36, 2, 2] = value
    with (
        uwkernels.backend(isa),
        pytest.raises(ValueError, match=r"pack_spikes: expected .* 0 or 1"),
    ):
        ops.pack_spikes(spikes)


@needs_gpu
@pytest.mark.parametrize("shape", [(2, 2, 64), (2, 2, 5, 3)])
def test_other_values_trip_an_assertion_on_cuda(shape):
    spikes = f"torch.full({shape}, 0.5).cuda()"
    code = f"import torch, uwkernels; uwkernels.ops.pack_spikes({spikes}).words.cpu()"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode != 0
    assert "expected spikes of 0 or 1" in run.stderr + run.stdout


@given(sizes=st.lists(st.sampled_from([3, 8, 16, 24, 32, 64]), min_size=1, max_size=3))
def test_packed_split_and_concat(device, sizes):
    spikes = random_spikes(2, 2, sum(sizes), 3, 4, device=device)
    packed = ops.pack_spikes(spikes)
    parts = ops.split_channels(packed, sizes)
    for part, expected in zip(parts, spikes.split(sizes, 2), strict=True):
        assert torch.equal(part.words, ops.pack_spikes(expected).words)
    assert torch.equal(ops.concat_channels(parts).words, packed.words)


def test_float_split_and_concat_keep_channels_last():
    x = laid_out(torch.randn(2, 2, 6, 3, 4), "channels_last").requires_grad_()
    joined = ops.concat_channels(ops.split_channels(x, [2, 4]))
    (grad,) = torch.autograd.grad(joined, x, x)
    assert torch.equal(joined, x)
    assert joined.stride() == grad.stride() == x.stride()


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_upsample(layout):
    spikes = laid_out(random_spikes(2, 2, 35, 3, 4), layout)
    expected = spikes.repeat_interleave(3, 3).repeat_interleave(3, 4)
    assert torch.equal(ops.upsample_spikes(spikes, 3), expected)
    assert torch.equal(ops.unpack_spikes(ops.upsample_spikes(ops.pack_spikes(spikes), 3)), expected)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"pack_spikes: expected .*, got torch.int64"):
        ops.pack_spikes(torch.ones(1, 1, 3, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"pack_spikes: expected .*, got \[3\]"):
        ops.pack_spikes(torch.ones(3))
    with pytest.raises(ValueError, match="for 40 channels"):
        ops.PackedSpikes(torch.zeros(1, 1, 1, dtype=torch.int32), 40)
    with pytest.raises(ValueError, match="differ only in C"):
        ops.concat_channels([torch.ones(1, 1, 2, 3), torch.ones(1, 1, 2, 4)])


@st.composite
def pack_spikes_calls(draw):
    dtype = draw(st.sampled_from([torch.float32, torch.float16, torch.bool]))
    return ops.pack_spikes, {"s": any_spikes(draw, any_shape(draw), packed=False).to(dtype)}


@st.composite
def unpack_spikes_calls(draw):
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.bool, torch.float64]))
    return ops.unpack_spikes, {"p": any_spikes(draw, any_shape(draw), packed=True), "dtype": dtype}


@st.composite
def split_channels_calls(draw):
    sizes = draw(st.lists(WIDTHS | st.just(0), min_size=1, max_size=3))
    x = any_spikes(draw, (2, draw(BATCH), sum(sizes), 3, 2))
    return ops.split_channels, {"x": x, "sizes": sizes}


@st.composite
def concat_channels_calls(draw):
    sizes, images = draw(st.lists(WIDTHS | st.just(0), min_size=1, max_size=3)), draw(BATCH)
    return ops.concat_channels, {"parts": [any_spikes(draw, (2, images, n, 3, 2)) for n in sizes]}


@st.composite
def upsample_spikes_calls(draw):
    return ops.upsample_spikes, {"x": any_spikes(draw, any_maps(draw)), "factor": draw(SMALL)}


TestAnyArguments = any_arguments(
    pack_spikes_calls,
    unpack_spikes_calls,
    split_channels_calls,
    concat_channels_calls,
    upsample_spikes_calls,
)
