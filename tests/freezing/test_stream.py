"""Chunks of any lengths give the spikes of the whole sequence."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn as tnn

import uwkernels
from battery import eighths, exact_images, random_spikes, settle
from programs import assert_equal
from random_models import NEURONS, Block, Looped, at_rest, each_step, exact
from uwkernels import freeze, nn

CHUNKS = st.lists(st.integers(1, 4), min_size=2, max_size=4)


def in_chunks(stream, x, lengths):
    return torch.cat([stream(chunk) for chunk in x.split(lengths)])


@pytest.mark.parametrize("name", sorted(NEURONS.keys() - {"looped", "rounding"}))
@settings(max_examples=3)
@given(lengths=CHUNKS, example_steps=st.sampled_from([1, 3]))
@torch.no_grad()
def test_each_kind_of_neuron(name, lengths, example_steps):
    model = tnn.Sequential(Block(NEURONS[name]()), Block(NEURONS[name]()), NEURONS[name]()).eval()
    x = eighths(sum(lengths), 2, 8, 3, 4)
    frozen = freeze(model, eighths(example_steps, 1, 8, 2, 2))
    expected, first, second = at_rest(model)(x), frozen.stream(), frozen.stream()
    second(x.flip(1))
    assert_equal(in_chunks(first, x, lengths), expected)
    assert_equal(frozen(x), expected)
    second.reset()
    assert_equal(in_chunks(second, x, lengths[::-1]), expected)


class Chain(tnn.Module):
    """A layer for each kernel that fires: encoder, dense, event-driven, and a neuron alone."""

    def __init__(self):
        super().__init__()
        self.encoder, self.dense = exact(tnn.Conv2d(3, 16, 3)), exact(tnn.Conv2d(16, 40, 1))
        self.conv = exact(nn.SpikeConv2d(40, 24, 3, padding=1))
        self.fire = nn.LIF(threshold=0.25, reset=None)

    def forward(self, x):
        spikes = self.fire(each_step(self.dense, self.fire(each_step(self.encoder, x)) - 0.25))
        return self.fire(self.fire(self.conv(spikes)) * 0.375)


@torch.no_grad()
def test_each_kernel_and_a_loaded_file(device, tmp_path):
    model, x = Chain().to(device), exact_images(6, 2, 3, 5, 6, device=device)
    frozen, expected = freeze(model, x), model(x)
    assert 0.02 < expected.mean() < 0.9
    uwkernels.save(frozen, tmp_path / "a")
    for net in (frozen, uwkernels.load(tmp_path / "a", device)):
        assert_equal(in_chunks(net.stream(), x, [1, 3, 2]), expected)


class Leaky(tnn.Module):
    """As in snnTorch's tutorials."""

    def __init__(self, snn):
        super().__init__()
        self.first, self.second = exact(tnn.Linear(6, 8)), exact(tnn.Linear(8, 4))
        self.hidden, self.last = snn.Leaky(0.5, threshold=eighths(8).abs()), snn.Leaky(0.75)

    def forward(self, x):
        hidden, last, fired = self.hidden.reset_mem(), self.last.reset_mem(), []
        for step in x:
            spikes, hidden = self.hidden(self.first(step), hidden)
            spikes, last = self.last(self.second(spikes), last)
            fired.append(torch.cat([spikes, last], 1))
        return torch.stack(fired)


@torch.no_grad()
def test_a_model_that_resets_its_neurons_as_it_starts():
    model, x = Leaky(pytest.importorskip("snntorch")), eighths(7, 3, 6)
    frozen = freeze(model, x[:2])
    assert_equal(frozen(x), model(x))
    assert_equal(in_chunks(frozen.stream(), x, [2, 1, 4]), model(x))


@torch.no_grad()
def test_a_norm_for_each_step_goes_on_through_its_tables():
    x = random_spikes(4, 2, 5, 4, 4)
    model = settle(tnn.Sequential(nn.SpikeConv2d(5, 8, 1), nn.SeBN(8, 4), nn.IF(0.25)), x)
    stream = freeze(model, x).stream()
    assert_equal(in_chunks(stream, x, [1, 2, 1]), model(x))
    with pytest.raises(ValueError, match=r"statistics for 4 steps.* call reset\(\)"):
        stream(x[:1])


def test_a_chunk_that_is_refused_changes_nothing():
    model, x = tnn.Sequential(nn.IF(), nn.SpikeConv2d(2, 2, 1), nn.IF(0.1)), eighths(4, 1, 2, 3, 3)
    frozen = freeze(model, x)
    stream = frozen.stream()
    first = stream(x[:2])
    with pytest.raises(ValueError, match="differ only in their length"):
        stream(x[2:, :, :, :2])
    assert_equal(torch.cat([first, stream(x[2:])]), frozen(x))


@pytest.mark.parametrize("steps", [1, 3])
def test_potentials_in_a_local_variable_are_refused(steps):
    frozen = freeze(tnn.Sequential(Looped()), eighths(steps, 2, 4))
    with pytest.raises(ValueError, match="0 keeps its potentials where a stream cannot reach"):
        in_chunks(frozen.stream(), eighths(3, 2, 4), [1, 1, 1])
