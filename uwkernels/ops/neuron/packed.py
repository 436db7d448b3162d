"""Firing straight into bits, for inference."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uwkernels.backends import kernels
from uwkernels.ops.affine import affine
from uwkernels.ops.layout import as_grid, in_layout, is_channels_last
from uwkernels.ops.library import fake, operator
from uwkernels.ops.neuron import reference
from uwkernels.ops.neuron.operands import ByChannel, make_drive
from uwkernels.ops.neuron.rule import Constants, Rule
from uwkernels.ops.packing import reference as packing
from uwkernels.ops.packing.registration import new_words, words_grid


@operator
def fire_and_pack(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    rule: Sequence[float],
    steps: int,
    thresholds: Tensor | None = None,
    carried: Tensor | None = None,
) -> Tensor:
    """The words that the current `x * scale + shift + shortcut` fires in `steps` steps.

    The last two arguments are those of `Firing`.
    """
    x = x if is_channels_last(x) else in_layout(x, True)
    potentials = None if carried is None else as_grid(carried, True)
    drive = make_drive(x, scale, shift, shortcut, steps, True)._replace(v=potentials)
    words = new_words(x, (steps, *x.shape[1:]))
    grid = words_grid(words, drive.x)
    kernels("neuron", x).fire(drive, Rule(*rule), True, grid, potentials, ByChannel(thresholds))
    return words


@fake(fire_and_pack)
def _(
    x: Tensor, scale: Any, shift: Any, shortcut: Any, rule: Any, steps: int, *firing: Any
) -> Tensor:
    return new_words(x, (steps, *x.shape[1:]))


def reference_fire_and_pack(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    rule: Sequence[float],
    steps: int,
    thresholds: Tensor | None = None,
    carried: Tensor | None = None,
) -> Tensor:
    """The definition of `fire_and_pack`, on maps."""
    currents = x if scale is None or shift is None else affine(x, scale, shift)
    currents = currents if shortcut is None else currents + shortcut
    constants = Constants(Rule(*rule), None if thresholds is None else thresholds[:, None, None])
    start = None if carried is None else carried[0]
    spikes, end = reference.neuron(currents.expand(steps, -1, -1, -1, -1), start, constants)
    if carried is not None:
        carried[0] = end
    return packing.pack(spikes)
