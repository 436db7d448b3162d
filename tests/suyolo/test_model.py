import copy

import pytest
import torch

import uwkernels
from battery import assert_near, exact_images, settle
from suyolo import SUYOLO
from uwkernels import nn


def test_has_the_papers_size():
    assert sum(parameter.numel() for parameter in SUYOLO(4).parameters()) == 6_972_800


@pytest.mark.parametrize("readout", ["potential", "mean"])
@pytest.mark.parametrize(("width", "steps"), [(0.1, 1), (0.4, 3)])
def test_every_parameter_learns(readout, width, steps):
    model = SUYOLO(3, width, steps, readout)
    maps = model(torch.rand(2, 3, 48, 64))
    assert [list(m.shape) for m in maps] == [[2, 67, 6, 8], [2, 67, 3, 4]]
    sum((m * torch.randn_like(m)).sum() for m in maps).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_outputs_and_gradients_equal_the_references(real_device):
    x = exact_images(2, 3, 64, 48, device=real_device)
    model = settle(SUYOLO(3, 0.5, denoise=False).to(real_device), x)
    plain = copy.deepcopy(model)
    maps = model(x)
    with uwkernels.backend("reference"):
        expected = plain(x)
    weights = [torch.randn_like(m) for m in maps]
    torch.autograd.backward(maps, weights)
    torch.autograd.backward(expected, weights)
    torch.testing.assert_close(maps, expected, rtol=0, atol=0)
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad)


def test_training_under_autocast_lowers_the_loss(real_device):
    model, x = SUYOLO(2, 0.125).to(real_device), torch.rand(2, 3, 32, 32).to(real_device)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
    for _ in range(16):
        with torch.autocast(real_device.type, torch.bfloat16):
            loss = sum(maps.float().var((2, 3)).mean() for maps in model(x))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.6 * losses[0]


def test_hooks_see_every_neuron_and_change_nothing():
    x = exact_images(1, 3, 32, 32)
    model, rates = settle(SUYOLO(2, 0.25), x), []
    expected = model(x)
    neurons = [module for module in model.modules() if isinstance(module, nn.IF)]
    for neuron in neurons:
        neuron.register_forward_hook(lambda module, inputs, spikes: rates.append(spikes.mean()))
    torch.testing.assert_close(model(x), expected, rtol=0, atol=0)
    assert len(rates) >= len(neurons)
    assert 0.1 < torch.stack(rates).mean() < 0.3


def test_bad_arguments():
    with pytest.raises(ValueError, match="SUYOLO: expected a readout"):
        SUYOLO(2, readout="last")
    with pytest.raises(
        ValueError, match=r"SUYOLO: expected .* multiples of 16, got \[1, 3, 40, 32\]"
    ):
        SUYOLO(2, 0.125)(torch.rand(1, 3, 40, 32))
