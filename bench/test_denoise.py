import pytest
import torch

from peers import PlainDenoiser
from uwkernels import ops
from workloads import channels_last, random_spikes


@pytest.mark.parametrize("who", ["ours", "ours, from and to floats", "eager", "compiled"])
def test_denoise(measure, device, who):
    shape = (4, 16 if device.type == "cuda" else 1, 64, 320, 320)
    spikes = channels_last(random_spikes(shape, 0.3, device))  # the peers' better layout
    packed, plain = ops.pack_spikes(spikes), PlainDenoiser(64).to(device).eval()
    function = {"eager": plain, "compiled": torch.compile(plain)}.get(who, ops.spike_denoise)
    x = packed if who == "ours" else spikes
    assert torch.equal(ops.pack_spikes(function(x)).words, ops.pack_spikes(plain(spikes)).words)
    moved = 2 * packed.words.nbytes if who == "ours" else 0
    measure(f"denoiser {list(shape)}", who, lambda: function(x), moved=moved, rounds=8)


def test_denoise_beyond_the_cache(measure, device):
    shape = (4, 64 if device.type == "cuda" else 4, 320, 320, 4)
    words = torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=device)
    packed, first = ops.PackedSpikes(words, 128), ops.PackedSpikes(words[:1, :1], 128)
    expected = PlainDenoiser(128).to(device).eval()(ops.unpack_spikes(first))
    assert torch.equal(ops.spike_denoise(packed).words[:1, :1], ops.pack_spikes(expected).words)
    work = f"denoiser {list(packed.shape)}"
    measure(work, "ours", lambda: ops.spike_denoise(packed), moved=2 * words.nbytes)
