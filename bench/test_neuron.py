import pytest
import torch

from peers import JellyIF, PlainIF, without_our_kernels
from uwkernels import nn
from workloads import channels_last, forward_and_backward, relative_error, working_dtype

PEERS = ["SpikingJelly", "compiled"]


def currents(device):
    """Eighths, so that a peer that keeps its potentials in bfloat16 fires the same spikes."""
    shape = (4, 16 if device.type == "cuda" else 4, 128, 80, 80)
    x = torch.randint(-12, 13, shape, device=device).to(working_dtype(device)) / 8
    return x, torch.randn_like(x)


@pytest.mark.parametrize("who", ["ours", *PEERS])
def test_if(measure, device, who):
    x, grad = currents(device)
    neuron = nn.IF(surrogate="atan")
    peer = {
        "ours": lambda m: m,
        "SpikingJelly": JellyIF,
        "compiled": lambda m: torch.compile(PlainIF(m)),
    }
    run = forward_and_backward(peer[who](neuron), x.requires_grad_(), grad)
    expected = forward_and_backward(PlainIF(neuron), x, grad)()
    assert max(map(relative_error, run(), expected)) < 0.01
    measure(f"IF forward and backward {list(x.shape)}", who, run, moved=5 * x.nbytes)


@pytest.mark.parametrize("who", ["ours", *PEERS])
@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_sebn_and_if(measure, device, layout, who):
    x, grad = (channels_last(t) if layout == "channels-last" else t for t in currents(device))
    fused = nn.NormFire(nn.SeBN(128, 4), nn.IF(surrogate="atan", detach_reset=True)).to(device)
    module = (
        fused
        if who == "ours"
        else without_our_kernels(fused, JellyIF if who == "SpikingJelly" else PlainIF)
    )
    x.requires_grad_()
    run = forward_and_backward(
        torch.compile(module) if who == "compiled" else module, x, grad, list(module.parameters())
    )
    spikes, expected = run()[0], fused(x)
    assert (spikes != expected).float().mean() < 0.01  # peers round the currents to bfloat16
    # The statistics, the spikes, their gradient with its sums, and the input's gradient.
    measure(f"SeBN + IF forward and backward, {layout}", who, run, moved=9 * x.nbytes)
