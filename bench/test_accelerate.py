"""SpikingJelly's own models, with statistics settled so that they fire as when trained."""

import copy

import pytest
import torch

import machine
import uwkernels
from jelly import MODELS, from_rest, functional, multi_step, neuron, settle
from peers import compiled
from workloads import assert_as_close_as, autocast, channels_last, count_work, images, precision

STEPS, SIDE = 4, 224
PEERS = ["SpikingJelly", "SpikingJelly, channels-last", "SpikingJelly, compiled"]


def settled_model(name, device):
    """The model, images repeated at every step, a note, and its dense and fewest operations."""
    pictures = images(16 if device.type == "cuda" else 4, SIDE)
    x = ((pictures * 32).round() / 32).to(device).repeat(STEPS, 1, 1, 1, 1)
    model = multi_step(MODELS[name](spiking_neuron=neuron.IFNode, num_classes=10)).to(device)
    dense, rate = count_work(settle(model, x), x, torch.nn.Conv2d, skipped=1)  # it sees the image
    functional.reset_net(model)
    assert rate >= 0.1
    return model, x, f"{rate:.0%} firing", dense, machine.spike_operations(device, dense, rate)


def contender(who, model, x):
    """A copy of the model, and a function that runs it on `x` from rest."""
    net = copy.deepcopy(model)
    if who.startswith("ours"):
        uwkernels.accelerate(net)
    elif who != "SpikingJelly":
        net, x = net.to(memory_format=torch.channels_last), channels_last(x)
    call = compiled(net) if who.endswith("compiled") else net

    def run():
        with autocast(x.device):
            return from_rest(call, x)

    return net, run


@pytest.mark.parametrize("who", ["ours", "ours, not frozen", *PEERS])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_inference(measure, device, name, who):
    model, x, note, _, sparse = settled_model(name, device)
    if who == "ours":
        frozen = uwkernels.freeze(model, x, precision(device))
        frozen.replays = False  # `measure` records the graph

        def run():
            return frozen(x)
    else:
        run = contender(who, model, x)[1]
    plain = contender("SpikingJelly", model, x)[1]()
    assert_as_close_as([plain], [run()], [from_rest(model, x)], 1e-5)
    work = f"{name} inference, T={STEPS}, batch {x.shape[1]}"
    measure(work, who, run, operations=sparse, note=note, rounds=5)


@pytest.mark.parametrize("who", ["ours", *PEERS])
@pytest.mark.parametrize("name", MODELS)
def test_training_step(measure, device, name, who):
    model, x, note, dense, sparse = settled_model(name, device)
    labels = torch.arange(x.shape[1], device=device) % 10

    def backward(forward):
        torch.nn.functional.cross_entropy(forward().float().mean(0), labels).backward()

    def gradients(who, dtype):
        net, forward = contender(who, copy.deepcopy(model).to(dtype), x[..., :64, :64].to(dtype))
        backward(forward)
        return [parameter.grad for parameter in net.parameters()]

    if who == "ours" and device.type == "cpu":
        # With the settled statistics no spike can flip by rounding, so gradients can be compared.
        plain, ours = (gradients(w, torch.float32) for w in (PEERS[0], who))
        assert_as_close_as(plain, ours, gradients(PEERS[0], torch.float64), 1e-5)

    net, forward = contender(who, model.train(), x)
    optimizer = torch.optim.SGD(net.parameters(), 1e-4, 0.9, fused=True)

    def run():
        backward(forward)
        optimizer.step()
        optimizer.zero_grad()

    work = f"{name} training step, T={STEPS}, batch {x.shape[1]}"
    measure(work, who, run, operations=dense + 2 * sparse, note=note, rounds=3)
    assert all(parameter.isfinite().all() for parameter in net.parameters())
