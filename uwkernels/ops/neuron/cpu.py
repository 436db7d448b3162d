"""The neuron in C++. All tensors are grids, as `layout.as_grid` makes them."""

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened, widened_output
from uwkernels.ops.neuron.operands import Drive
from uwkernels.ops.neuron.rule import Rule


def _with_leak(rule: Rule, leak: Tensor | None) -> Rule:
    return rule if leak is None else rule._replace(tau=leak.reciprocal().item())


def fire(
    drive: Drive,
    rule: Rule,
    channels_last: bool,
    spikes: Tensor,
    potentials: Tensor | None,
    leak: Tensor | None = None,
) -> None:
    """Fill `spikes`, as words if it is int32, and the last or every step's `potentials`."""
    with widened_output(spikes) as out:
        floats, words = (None, out) if out.dtype == torch.int32 else (out, None)
        native().fire(
            *map(widened, drive), _with_leak(rule, leak), channels_last, floats, words, potentials
        )


def fire_backward(
    drive: Drive,
    rule: Rule,
    channels_last: bool,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    grad_currents: Tensor,
    grad_start: Tensor | None,
    leak: Tensor | None = None,
) -> Tensor | None:
    """Fill the last two. If `grad_currents` has one step, it gets the sum over all steps.

    Where the drive has a scale, returns `gradient_sums` (see sebn/cpu.py) of that gradient.
    """
    shape = (2, grad_currents.shape[0], 1, grad_currents.shape[3])
    sums = None if drive.scale is None else drive.scale.new_empty(shape)
    with widened_output(grad_currents) as out:
        native().fire_backward(
            *map(widened, drive), _with_leak(rule, leak), channels_last,
            widened(grad_spikes), grad_potentials, out, grad_start, sums,
        )  # fmt: skip
    return sums
