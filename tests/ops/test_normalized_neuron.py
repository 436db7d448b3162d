"""A neuron that reads a norm's result, in every way that a model may put between the two."""

import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from battery import LAYOUTS, assert_matches_reference, laid_out
from uwkernels import ops
from uwkernels.ops.sebn import cpu

STEPS, IMAGES, CHANNELS = 3, 2, 20


def in_steps(y):
    return y.reshape(STEPS, IMAGES, *y.shape[2:])


def spikes_of(currents):
    return ops.lif_neuron(currents, threshold=0.5)[0]


def written_into(y):
    y += 0.25
    return spikes_of(in_steps(y))


def with_a_hook(y):
    y.register_hook(lambda grad: grad.mul_(2))
    return spikes_of(in_steps(y))


def in_two_calls(y):
    v = ops.if_neuron(in_steps(y))[1]
    return ops.if_neuron(in_steps(y), v)


# Each with whether the neuron can give the norm its sums.
READERS = {
    "spikes": (lambda y: spikes_of(in_steps(y)), True),
    "tokens": (lambda y: spikes_of(in_steps(y).flatten(3).transpose(2, 3)), True),
    "heads": (lambda y: spikes_of(in_steps(y).unflatten(2, (4, 5))), True),
    "last potential": (lambda y: ops.lif_neuron(in_steps(y)), True),
    "potentials alone": (lambda y: ops.if_neuron(in_steps(y), all_potentials=True)[1], True),
    "integers": (lambda y: ops.integer_neuron(in_steps(y))[0], True),
    "another reader": (lambda y: spikes_of(in_steps(y)) + in_steps(y), False),
    "two neurons": (lambda y: (spikes_of(in_steps(y)), ops.if_neuron(in_steps(y))[0]), False),
    "two calls": (in_two_calls, False),
    "images as time": (lambda y: spikes_of(in_steps(y).transpose(0, 1)), False),
    "some channels": (lambda y: spikes_of(in_steps(y)[:, :, :7]), False),
    "a write": (written_into, False),
    "a hook": (with_a_hook, False),
    "checkpointed": (lambda y: checkpoint(spikes_of, in_steps(y), use_reentrant=False), False),
}


@pytest.mark.parametrize("own_steps", [1, STEPS])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", READERS)
def test_gradients(name, layout, own_steps, monkeypatch):
    read, is_joined = READERS[name]
    passes, gradient_sums = [], cpu.gradient_sums
    monkeypatch.setattr(cpu, "gradient_sums", lambda *a: passes.append(1) or gradient_sums(*a))
    x = laid_out(torch.randn(own_steps, STEPS * IMAGES // own_steps, CHANNELS, 3, 5), layout)

    def model(x, weight, bias):
        return read(ops.sebn(x, None, None, weight, bias, training=True))

    assert_matches_reference(model, x, *torch.randn(2, own_steps, CHANNELS))
    assert len(passes) == (not is_joined)


def test_the_norms_result_is_not_kept_and_still_has_its_gradient():
    x = torch.randn(STEPS, IMAGES, CHANNELS, 3, 5, requires_grad=True)
    y = ops.sebn(x, None, None, training=True)
    loss, copy = spikes_of(y).sum(), y.detach().clone().requires_grad_()
    expected = torch.autograd.grad(spikes_of(copy).sum(), copy)
    torch.testing.assert_close(torch.autograd.grad(loss, y, retain_graph=True), expected)
    memory = weakref.ref(y.untyped_storage())
    del y
    assert memory() is None
    loss.backward()
    assert x.grad.abs().sum() > 0
