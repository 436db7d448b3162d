"""The neuron in C++. All tensors are grids, as `layout.as_grid` makes them."""

import math
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened, widened_output
from uwkernels.ops.neuron.operands import NO_TABLES, ByChannel, Drive
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.sizes import next_power_of_2


def _in_longer_rows(operands: list[Any]) -> list[Any]:
    """Channels-last grids and their tables, with several pixels to a row if rows are short."""
    positions, channels = operands[0].shape[2:]
    grids = [x for x in operands if x is not None and x.ndim == 4]
    if positions < 2**12 or not 0 < channels <= 64 or any(x.stride(2) != channels for x in grids):
        return operands
    count = math.gcd(positions, next_power_of_2(128 // channels))

    def lengthened(x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], -1, count * channels) if x.ndim == 4 else x.tile(count)

    return [None if x is None else lengthened(x) for x in operands]


def fire(
    drive: Drive,
    rule: Rule,
    channels_last: bool,
    spikes: Tensor,
    potentials: Tensor | None,
    tables: ByChannel = NO_TABLES,
) -> None:
    """Fill `spikes`, as words if it is int32, and the last or every step's `potentials`."""
    with widened_output(spikes) as out:
        floats, words = (None, out) if out.dtype == torch.int32 else (out, None)
        native().fire(
            *map(widened, drive), rule, *tables[:2], channels_last, floats, words, potentials
        )


def fire_backward(
    drive: Drive,
    rule: Rule,
    channels_last: bool,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    grad_currents: Tensor,
    grad_start: Tensor | None,
    tables: ByChannel = NO_TABLES,
) -> Tensor | None:
    """Fill `grad_currents` and `grad_start`. If the first has one step, it gets the sum of all.

    Where the drive has a scale, returns `gradient_sums` (see sebn/cpu.py) of that gradient. Where
    the tables learn, returns the parts of their gradients, in the same form.
    """
    steps, _, _, channels = grad_currents.shape
    with widened_output(grad_currents) as out:
        grads = widened(grad_spikes), grad_potentials, out, grad_start
        operands: Any = [*map(widened, drive), *tables[:2], *grads]
        operands = _in_longer_rows(operands) if channels_last else operands
        width, sums = operands[0].shape[3], None
        if drive.scale is not None or tables.learns:
            sums = out.new_empty(2, steps, 1, width)
        native().fire_backward(
            *operands[:5], rule, *operands[5:7], channels_last, *operands[7:], sums
        )
    return None if sums is None else sums.view(2, steps, width // max(channels, 1), channels)
