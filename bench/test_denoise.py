import functools

import pytest
import torch

from peers import PlainDenoiser, denoise_bitwise
from uwkernels import ops
from workloads import channels_last, random_spikes


@pytest.mark.parametrize("who", ["ours", "eager", "compiled"])
@pytest.mark.parametrize("form", ["bits", "floats"])
def test_denoise(measure, device, form, who):
    shape = (4, 16 if device.type == "cuda" else 1, 64, 320, 320)
    spikes = channels_last(random_spikes(shape, 0.3, device))  # the peers' better layout
    packed = ops.pack_spikes(spikes)
    if form == "bits":
        x, plain, expected = packed.words, denoise_bitwise, ops.spike_denoise(packed).words
    else:
        x, plain, expected = spikes, PlainDenoiser().eval(), ops.spike_denoise(spikes)
    if who == "ours":
        run = functools.partial(ops.spike_denoise, packed if form == "bits" else spikes)
    else:
        run = functools.partial(torch.compile(plain) if who == "compiled" else plain, x)
        assert torch.equal(run(), expected)
    measure(f"denoiser {list(shape)}, from and to {form}", who, run, moved=2 * x.nbytes, rounds=8)


def test_denoise_beyond_the_cache(measure, device):
    shape = (4, 64 if device.type == "cuda" else 4, 320, 320, 4)
    words = torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=device)
    packed, first = ops.PackedSpikes(words, 128), ops.PackedSpikes(words[:1, :1], 128)
    expected = PlainDenoiser().eval()(ops.unpack_spikes(first))
    assert torch.equal(ops.spike_denoise(packed).words[:1, :1], ops.pack_spikes(expected).words)
    work = f"denoiser {list(packed.shape)}"
    measure(work, "ours", lambda: ops.spike_denoise(packed), moved=2 * words.nbytes)
