import pytest
import torch

from uwkernels import ops
from uwkernels.ops.packing import reference
from workloads import channels_last, random_spikes


def spikes_for(device):
    return random_spikes((4, 16 if device.type == "cuda" else 1, 64, 320, 320), 0.15, device)


@pytest.mark.parametrize("who", ["ours", "compiled"])
@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_pack(measure, device, layout, who):
    spikes = spikes_for(device)
    spikes = channels_last(spikes) if layout == "channels-last" else spikes
    pack = (
        torch.compile(reference.pack) if who == "compiled" else lambda s: ops.pack_spikes(s).words
    )
    words = reference.pack(spikes)
    assert torch.equal(pack(spikes), words)
    measure(f"pack, {layout}", who, lambda: pack(spikes), moved=spikes.nbytes + words.nbytes)


@pytest.mark.parametrize("who", ["ours", "compiled"])
def test_unpack(measure, device, who):
    spikes = spikes_for(device)
    packed, compiled = ops.pack_spikes(spikes), torch.compile(reference.unpack)

    def run():
        if who == "ours":
            return ops.unpack_spikes(packed, spikes.dtype)
        return compiled(packed.words, packed.channels, spikes.dtype)

    assert torch.equal(run(), spikes)
    measure("unpack", who, run, moved=spikes.nbytes + packed.words.nbytes)
