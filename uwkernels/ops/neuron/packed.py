"""Firing straight into bits, for inference."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uwkernels.backends import kernels
from uwkernels.ops.layout import in_layout, is_channels_last
from uwkernels.ops.library import fake, operator
from uwkernels.ops.neuron.operands import make_drive
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.packing.registration import new_words, words_grid


@operator
def fire_and_pack(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    rule: Sequence[float],
    steps: int,
) -> Tensor:
    """The words that the current `x * scale + shift + shortcut` fires in `steps` steps."""
    x = x if is_channels_last(x) else in_layout(x, True)
    drive = make_drive(x, scale, shift, shortcut, steps, True)
    words = new_words(x, (steps, *x.shape[1:]))
    kernels("neuron", x).fire(drive, Rule(*rule), True, words_grid(words, drive.x), None)
    return words


@fake(fire_and_pack)
def _(x: Tensor, *others: Any) -> Tensor:
    return new_words(x, (others[-1], *x.shape[1:]))
