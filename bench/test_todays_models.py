"""Spiking transformers, integer spikes and hand-written neurons, at 224 px.

On a GPU, SpikingJelly 2 runs its neurons on its own CUDA or Triton back end, whichever is the
faster there, and on Triton's when it is compiled.
"""

import functools

import pytest
import torch

import styles
import uwkernels
from jelly import TODAYS_MODELS, from_rest, todays_model
from peers import compiled
from workloads import autocast, images, precision

SIDE = 224
HAND_WRITTEN = "ours, undeclared"  # the others have their hand-written neurons declared


def pictures(device, on_a_cpu):
    return ((images(32 if device.type == "cuda" else on_a_cpu, SIDE) * 32).round() / 32).to(device)


@functools.cache
def firing_note(name):
    x = pictures(torch.device("cpu"), 1)
    rate = uwkernels.energy(todays_model(name, x), x).firing_rate
    assert rate >= 0.1
    return f"{rate:.2f} spikes an input"


def skip_without_hand_written_neurons(name, who):
    if who == HAND_WRITTEN and "style" not in name:
        pytest.skip("only hand-written neurons are declared")


@pytest.mark.parametrize("who", ["ours", HAND_WRITTEN, "eager", "compiled"])
@pytest.mark.parametrize("integers", [False, True], ids=["floats", "int8"])
@pytest.mark.parametrize("name", TODAYS_MODELS)
@torch.no_grad()
def test_inference(measure, device, name, integers, who):
    skip_without_hand_written_neurons(name, who)
    if integers and who == "compiled":
        pytest.skip("the compiler has no int8 for these")
    x = pictures(device, 1)
    model = todays_model(name, x.cpu()[:2]).to(device)
    if who.startswith("ours"):
        expected = from_rest(model, x)
        model = model if who == HAND_WRITTEN else styles.declared(model)
        frozen = uwkernels.freeze(model, x, "int8" if integers else precision(device))
        frozen.replays = False  # `measure` records the graph
        run = functools.partial(frozen, x)
        if device.type == "cpu" and not integers:
            assert torch.allclose(run(), expected, atol=1e-5)
    else:
        call = compiled(model) if who == "compiled" else model

        def run():
            with autocast(device):
                return from_rest(call, x)

    work = f"{name}, frozen{' in int8' * integers}, batch {len(x)}"
    measure(work, who, run, note=firing_note(name) * (who == "ours" and not integers), rounds=5)


@pytest.mark.parametrize("who", ["ours", HAND_WRITTEN, "eager", "compiled"])
@pytest.mark.parametrize("name", TODAYS_MODELS)
def test_training_step(measure, device, name, who):
    """tests/accelerate/test_todays_models.py compares the gradients."""
    skip_without_hand_written_neurons(name, who)
    if who == "compiled" and device.type == "cpu":
        pytest.skip("compiling both passes of these takes a CPU too long")
    x, model = pictures(device, 4), todays_model(name).to(device).train()
    if who.startswith("ours"):
        model = model if who == HAND_WRITTEN else styles.declared(model)
        uwkernels.accelerate(model)
    call = compiled(model) if who == "compiled" else model
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, fused=True)

    def run():
        with autocast(device):
            y = from_rest(call, x)
        y.float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    measure(f"{name}, training step, batch {len(x)}", who, run, rounds=3)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
