"""Following channels through reshapes and transposes.

Channels-last maps are a matrix with a row for each step, image and position. A view that keeps
the channels in one dimension, and the rows in their order, is that same matrix. A layer can
therefore work on the maps behind it, and the view moves no data.
"""

from dataclasses import dataclass, replace

from uwkernels.freezing.program.sizes import Size, example_of, product
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.freezing.program.views import keeps_elements, permutation

CHANNELS = -1
Equality = tuple[Size, Size]


@dataclass(frozen=True)
class Rows:
    """How a value views `base`, which is `[T, N, C, H, W]` or `[N, C, H, W]`."""

    base: Value
    ranks: tuple[int, ...]  # for each dimension, its place in the rows' order, or `CHANNELS`
    is_private: bool = False  # whether only this value's one reader sees the base
    needs: tuple[Equality, ...] = ()  # sizes that were equal, and must be again

    @classmethod
    def of(cls, base: Value, ndim: int, axis: int, is_private: bool = False) -> "Rows":
        return cls(base, tuple(CHANNELS if dim == axis else dim for dim in range(ndim)), is_private)

    @property
    def axis(self) -> int:
        return self.ranks.index(CHANNELS)

    def is_in_order(self, value: Value) -> bool:
        pairs = zip(self.ranks, value.shape, strict=True)
        ranks = [rank for rank, size in pairs if rank != CHANNELS and size != 1]
        return ranks == sorted(ranks)

    def after(self, step: Step) -> "Rows | None":
        """For the result of `step`, whose first argument these describe."""
        x, result = step.argument(0, "input"), step.result
        if not isinstance(result, Value):
            return None
        if (order := permutation(step)) is not None:
            return replace(self, ranks=tuple(self.ranks[dim] for dim in order))
        if not keeps_elements(step):
            return None
        if result.shape == x.shape:
            return self
        if not self.is_in_order(x):
            return None
        before = product(x.shape[: self.axis]), x.shape[self.axis]
        choices = [
            (needs, axis)
            for axis in range(result.ndim)
            if (needs := equalities(before, (product(result.shape[:axis]), result.shape[axis])))
            is not None
        ]
        if not choices:
            return None
        # With one channel several dimensions fit, and any serves.
        needs, axis = min(
            choices, key=lambda choice: (len(choice[0]), abs(choice[1] - result.ndim + 3))
        )
        return replace(
            Rows.of(self.base, result.ndim, axis, self.is_private), needs=self.needs + needs
        )


def equalities(first: tuple[Size, ...], second: tuple[Size, ...]) -> tuple[Equality, ...] | None:
    """What must hold for these shapes to be equal, if they were so when they were captured."""
    if list(map(example_of, first)) != list(map(example_of, second)):
        return None
    return tuple((a, b) for a, b in zip(first, second, strict=True) if a != b)
