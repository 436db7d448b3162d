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
    moved = 2 * packed.words.nbytes if who == "ours" else None
    measure(f"denoiser {list(shape)}", who, lambda: function(x), moved=moved, rounds=8)
