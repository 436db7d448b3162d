import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import uwkernels
from any_arguments import (
    any_arguments,
    any_maps,
    any_spikes,
)
from battery import LAYOUTS, laid_out, random_spikes
from uwkernels import nn, ops

SIDES = st.sampled_from([1, 2, 3, 26, 27, 41, 70])


@given(
    channels=st.sampled_from([1, 33, 64, 96, 125]), height=SIDES, width=SIDES,
    rate=st.sampled_from([0.1, 0.5, 0.8]),
)  # fmt: skip
@example(channels=3, height=1, width=2, rate=0.5)  # the border would set the unused bits
@example(channels=3, height=0, width=2, rate=0.5)
def test_matches_reference(device, channels, height, width, rate):
    packed = ops.pack_spikes(random_spikes(2, 2, channels, height, width, rate=rate, device=device))
    with uwkernels.backend("reference"):
        expected = ops.spike_denoise(packed)
    assert torch.equal(ops.spike_denoise(packed).words, expected.words)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", [torch.bool, torch.float32, torch.bfloat16])
def test_returns_the_form_it_was_given(device, layout, form):
    spikes = laid_out(random_spikes(2, 2, 40, 6, 9, device=device, dtype=form), layout)
    with uwkernels.backend("reference"):
        expected = ops.spike_denoise(spikes)
    actual = ops.spike_denoise(spikes)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert (actual.stride(2) == 1) == layout.endswith("channels_last")


def test_passes_run_one_after_another(device):
    def picture(rows):
        bits = torch.tensor([[float(bit) for bit in row] for row in rows.split()], device=device)
        return torch.nn.functional.pad(bits, (3, 3, 3, 3))[None, None, None]

    cleaned = ops.spike_denoise(picture("0100 1011 0100 0101"))
    assert torch.equal(cleaned, picture("0100 1111 0110 0101"))


def test_module_acts_in_evaluation_only():
    spikes = random_spikes(1, 1, 4, 9, 9, rate=0.1)
    assert nn.SpikeDenoiser()(spikes) is spikes
    assert nn.SpikeDenoiser().eval()(spikes).sum() < spikes.sum()


def test_bad_arguments():
    with pytest.raises(ValueError, match="spike_denoise: expected spikes of 0 or 1, got 2"):
        ops.spike_denoise(torch.full((1, 1, 1, 2, 2), 2.0))
    with pytest.raises(ValueError, match=r"spike_denoise: .*\[T, N, C, H, W\], got \[1, 2, 2, 2\]"):
        ops.spike_denoise(torch.ones(1, 2, 2, 2))


@st.composite
def spike_denoise_calls(draw):
    return ops.spike_denoise, {"spikes": any_spikes(draw, any_maps(draw))}


TestAnyArguments = any_arguments(spike_denoise_calls)
