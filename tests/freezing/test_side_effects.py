"""What freezing must leave alone, and what must go on happening in a frozen model."""

import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn as tnn

from battery import eighths, needs_torchscript
from jelly import from_rest, neuron
from programs import assert_equal, sources
from random_models import Block, Gate, Keeping, conv, each_step
from uwkernels import freeze, nn


def spiking(*middle):
    return tnn.Sequential(
        Block(neuron.LIFNode(v_threshold=0.25, step_mode="m")), *middle, Block(nn.IF(0.25))
    ).eval()


def currents(images=2):
    return eighths(3, images, 8, 4, 4)


def test_the_model_its_monitors_and_the_example_stay_as_they_were():
    from spikingjelly.activation_based import monitor

    model, x = spiking(tnn.ReLU(inplace=True)).train(), currents()
    model.insert(0, tnn.ReLU(inplace=True))
    watcher = monitor.OutputMonitor(model, neuron.LIFNode)
    model(x.clone())
    before = copy.deepcopy(model.state_dict()), model[1].fire.v.clone(), x.clone()
    generator = torch.get_rng_state()
    frozen = freeze(model, x)
    assert_equal((model.state_dict(), model[1].fire.v, x), before)
    assert torch.equal(torch.get_rng_state(), generator)
    frozen(x)
    assert model.training and len(watcher.records) == 1
    assert sources(frozen)["spikes"] == 2


class Head(tnn.Linear):
    def reset(self):
        raise AssertionError("this is no neuron")

    reset_mem = reset


@torch.no_grad()
def test_only_neurons_are_reset():
    model, x = spiking(Keeping(), Head(4, 4)), currents()
    model[2].weight.copy_(eighths(4, 4)), model[2].bias.zero_()
    frozen, expected = freeze(model, x), model(x)
    for _ in range(2):
        assert_equal(frozen(x), expected)


class Remembering(tnn.Module):
    total = 0

    def forward(self, x):
        self.total = self.total + x
        return self.total


def test_state_that_nothing_clears_is_refused():
    with pytest.raises(ValueError, match="1 keeps 'total' from one call to the next"):
        freeze(spiking(Remembering()), currents())


@torch.no_grad()
def test_hooks_run_in_every_call_and_never_while_freezing():
    model, x, seen = spiking(), currents(), []
    model[0].fire.register_forward_hook(lambda node, _, spikes: seen.append((spikes, node.v)))
    frozen = freeze(model, x)
    assert not seen
    for count in range(1, 5):
        other = currents(count)
        frozen(other)
        from_rest(model, other)
        assert len(seen) == 2 * count
        assert_equal(seen[-2], seen[-1])
    assert "has a hook" in str(frozen.report())


@torch.no_grad()
def test_a_branch_on_values_runs_as_it_is_and_the_rest_is_fused():
    model, x = spiking(Gate()), currents()
    frozen = freeze(model, x)
    assert sources(frozen)["spikes"] == 2
    rows = {row.name: row for row in frozen.report()}
    assert not rows["1"].fused and "decides on the values" in rows["1"].why
    for _ in range(8):
        x = currents()
        assert_equal(frozen(x), from_rest(model, x))


class ThroughNumpy(tnn.Module):
    def forward(self, x):
        return torch.from_numpy(x.numpy()[::-1].copy())


class Scripted(tnn.Module):
    def __init__(self):
        super().__init__()
        self.function = torch.jit.trace(lambda x: x.flip(0) * 2, torch.ones(2))

    def forward(self, x):
        return self.function(x) + 0.125


class Cached(tnn.Module):
    def __init__(self):
        super().__init__()
        self.grids = {}

    def forward(self, x):
        key = f"{x.shape[-2]}x{x.shape[-1]}"
        return x + self.grids.setdefault(key, torch.full((1,), len(key)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "part",
    [
        ThroughNumpy,
        pytest.param(Scripted, marks=needs_torchscript),
        Cached,
        pytest.param(lambda: torch.jit.script(tnn.Sequential(tnn.ReLU())), marks=needs_torchscript),
        lambda: torch.compile(tnn.ReLU(), backend="eager"),
    ],
)
@torch.no_grad()
def test_work_that_the_recorder_cannot_see(part):
    model = spiking(part())
    frozen = freeze(model, torch.zeros(3, 2, 8, 4, 4))
    for x in (currents(), eighths(3, 1, 8, 2, 12)):
        assert_equal(frozen(x), from_rest(model, x))
    assert sources(frozen)["spikes"] == 2


class Coding(tnn.Module):
    def __init__(self):
        super().__init__()
        self.conv = conv()

    def forward(self, rates):
        return each_step(self.conv, (torch.rand_like(rates) < rates).float())


@torch.no_grad()
def test_random_spikes_are_drawn_anew_in_each_call():
    model, rates = Coding(), torch.full((2, 1, 8, 4, 4), 0.5)
    frozen = freeze(model, rates)
    assert sources(frozen)["spikes"] == 1
    assert not torch.equal(frozen(rates), frozen(rates))
    results = []
    for net in (frozen, model):
        torch.manual_seed(1)
        results.append(net(rates))
    assert_equal(*results)


class Optional(tnn.Module):
    def forward(self, x, mask=None, gain=1):
        return gain * x if mask is None else gain * x * mask


def test_other_arguments_than_the_examples():
    x = currents()
    frozen = freeze(Optional(), (x, None, 2))
    assert_equal(frozen(x, None, 2), 2 * x)
    assert_equal(frozen(x, None, 3), 3 * x)
    assert_equal(frozen(x, gain=4, mask=x > 0), 4 * x.relu())
    assert_equal(frozen(x), x)


@torch.no_grad()
def test_other_threads_run_and_freeze_undisturbed():
    model, x = spiking(), currents()
    expected, plain, stop = from_rest(model, x), conv(), threading.Event()
    wanted = plain(x[0])

    def bystander():
        while not stop.is_set():
            assert_equal(plain(x[0]), wanted)

    with ThreadPoolExecutor(4) as pool:
        watching = pool.submit(bystander)
        try:
            results = list(pool.map(lambda _: freeze(model, x)(x), range(6)))
        finally:
            stop.set()
        watching.result()
    assert_equal(results, [expected] * 6)


@torch.no_grad()
def test_new_weights_and_another_device_leave_nothing_stale(real_device):
    first, second, x = spiking().to(real_device), spiking(), currents().to(real_device)
    frozen, expected = freeze(first, x), from_rest(second, x.cpu())
    for _ in range(3):  # on a GPU, enough to record a graph
        frozen(x)
    frozen.load_state_dict(second.state_dict())
    assert_equal(frozen(x).cpu(), expected)
    file = io.BytesIO()
    torch.save(frozen, file)
    file.seek(0)
    assert_equal(torch.load(file, "cpu", weights_only=False)(x.cpu()), expected)
