import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from battery import LAYOUTS, eighths, laid_out, needs_gpu
from uwkernels import nn, ops
from uwkernels.ops.encoder import reference
from uwkernels.ops.encoder.registration import arrange, encode
from uwkernels.ops.spike_conv.checks import make_geometry


def assert_fires_as_the_reference(x, weight, stride, padding, neuron, steps):
    shape, rule = make_geometry(weight, stride, padding, 1, 1), neuron.constants().rule
    scale, shift = eighths(2, len(x), shape.out_channels, device=x.device)
    expected = reference.encode(x, weight, scale, shift, shape, rule, steps)
    actual = encode(x, weight, arrange(weight), scale, shift, list(shape), list(rule), steps)
    assert torch.equal(actual, ops.pack_spikes(expected).words)


@given(
    channels=st.sampled_from([(3, 64), (1, 5), (2, 33), (4, 100), (3, 16)]),
    kernel=st.sampled_from([(3, 3), (1, 1), (7, 7), (2, 5)]),
    stride=st.sampled_from([1, 2, (3, 1)]), padding=st.sampled_from([0, 1, (3, 2)]),
    steps=st.sampled_from([(1, 4), (1, 1), (3, 3)]), layout=st.sampled_from(LAYOUTS),
    neuron=st.sampled_from([nn.IF(), nn.LIF(reset=None)]),
)  # fmt: skip
def test_matches_reference(device, dtype, channels, kernel, stride, padding, steps, layout, neuron):
    x = laid_out(eighths(steps[0], 2, channels[0], 19, 9, device=device), layout)
    weight = eighths(1, channels[1], channels[0], *kernel, device=device, dtype=dtype)
    assert_fires_as_the_reference(x, weight, stride, padding, neuron, steps[1])


@pytest.mark.parametrize("form", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("frames", "size"), [(1, 3), (4, 7)])
@needs_gpu
def test_sizes_that_fill_a_cuda_device(form, frames, size):
    x = eighths(frames, 8, 3, 200, 168, device="cuda")
    weight = eighths(1, 64, 3, size, size, device="cuda", dtype=form)
    assert_fires_as_the_reference(x, weight, 1, 1, nn.IF(), 4)
