"""What the neuron kernels read."""

from typing import Any, NamedTuple

from torch import Tensor

from uwkernels.ops.layout import as_grid, as_table
from uwkernels.ops.neuron.rule import Rule


class Drive(NamedTuple):
    """The current `x * scale + shift + shortcut`, and the potential that it starts from.

    `x` and `shortcut` are grids with a row for each step, `scale` and `shift` are `[T, C]` in
    float32, and `v` is a float32 grid of one step. A stride of 0 repeats a step.
    """

    x: Tensor
    v: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None
    shortcut: Tensor | None = None


class ByChannel(NamedTuple):
    """Float32 `[C]`, in the place of a rule's numbers. `Constants` describes the leaks."""

    thresholds: Tensor | None = None
    leaks: Tensor | None = None
    learns: bool = False  # whether their gradients are wanted

    @classmethod
    def of(
        cls, thresholds: Tensor | None, leaks: Tensor | None, learns: bool = False
    ) -> "ByChannel":
        thresholds, leaks = (
            None if x is None else x.detach().contiguous() for x in (thresholds, leaks)
        )
        return cls(thresholds, leaks, learns)

    @property
    def channels(self) -> int:
        table = self.leaks if self.thresholds is None else self.thresholds
        return 1 if table is None else table.shape[0]


NO_TABLES = ByChannel()


class Firing(NamedTuple):
    """What a kernel needs to fire from its own currents, in inference."""

    rule: Rule
    thresholds: Tensor | None = None  # float32 `[C]`, in the place of the rule's one
    carried: Tensor | None = None  # float32 `[1, N, C, H, W]`, channels-last; read, then written

    @property
    def is_plain(self) -> bool:
        return self.thresholds is None and self.carried is None

    def for_native(self) -> tuple[Any, ...]:
        """As csrc/cpu/neuron.h takes it, with a row of potentials for each pixel."""
        rows = None if self.carried is None else as_grid(self.carried, True)[0, 0]
        return self.rule, self.thresholds, rows


def make_drive(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    steps: int,
    channels_last: bool,
) -> Drive:
    """A drive from rest. Operands of one step are repeated."""
    grid = as_grid(x, channels_last)
    grid = grid if x.shape[0] == steps else grid.expand(steps, -1, -1, -1)
    added = None if shortcut is None else as_grid(shortcut, channels_last).expand_as(grid)
    return Drive(grid, None, as_table(scale, steps), as_table(shift, steps), added)
