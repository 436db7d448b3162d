"""Building a program whose layers work on maps, of which the model's own values are views."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from uwkernels.freezing.passes.ranges import Ranges
from uwkernels.freezing.passes.rows import CHANNELS, Equality, Rows, equalities
from uwkernels.freezing.program.sizes import Size, apply, example_of, product
from uwkernels.freezing.program.steps import Program, Step, Value
from uwkernels.freezing.program.trees import leaves


class Maps:
    """Steps that nothing reads in the end are dropped later, so it adds freely."""

    def __init__(self, program: Program) -> None:
        self.steps: list[Step] = []
        self.ranges = Ranges()
        self.scope = ""
        self.readers: defaultdict[Value, list[Step]] = defaultdict(list)
        for step in program.steps:
            for value in step.operands:
                self.readers[value].append(step)
        self._uses = Counter({value: len(steps) for value, steps in self.readers.items()})
        self._uses.update(x for x in leaves(program.outputs) if isinstance(x, Value))
        self._writes_left = Counter(x.memory for step in program.steps for x in step.writes)
        self._written = set(self._writes_left)
        self._rows: dict[Value, Rows] = {}

    def keep(self, step: Step) -> None:
        """Takes over a step as it is."""
        self.steps.append(step)
        self._writes_left.subtract(x.memory for x in step.writes)
        x = step.argument(0, "input")
        rows = self.rows(x) if isinstance(x, Value) else None
        if rows is not None and (viewed := rows.after(step)) is not None:
            self._note(step.results[0], viewed)

    def add(self, op: str, args: tuple[Any, ...], shape: Any, like: Value) -> Value:
        result = Value(tuple(shape), like.dtype)
        self.steps.append(Step(op, args, result=result, scope=self.scope))
        return result

    def is_written(self, x: Any) -> bool:
        return isinstance(x, Value) and x.memory in self._written

    def is_read(self, x: Value) -> bool:
        return self._uses[x] > 0

    def is_private(self, x: Value) -> bool:
        return self._uses[x] == 1

    def rows(self, x: Value) -> Rows | None:
        if (
            x not in self._rows
            and x.ndim == 5
            and self.ranges.of(x).is_whole
            and not self.is_written(x)
        ):
            return Rows.of(x, 5, 2)
        return self._rows.get(x)

    def rows_along(self, x: Any, axis: int) -> Rows | None:
        """Those of `x`, if its channels are in this dimension and its rows in order."""
        rows = self.rows(x) if isinstance(x, Value) else None
        return rows if rows is not None and rows.axis == axis and rows.is_in_order(x) else None

    def require(self, needs: tuple[Equality, ...]) -> None:
        for first, second in needs:
            self.steps.append(Step("expect", (apply("eq", first, second), True), scope=self.scope))

    def same_shape(self, first: Value, second: Value) -> tuple[Equality, ...] | None:
        """What must hold for that. None if they differ, or a 1 may be meant to broadcast."""
        needs = equalities(first.shape, second.shape)
        may_broadcast = any(
            example_of(a) <= 1 and (isinstance(a, int) or isinstance(b, int))
            for a, b in needs or ()
        )
        return None if may_broadcast else needs

    def any_maps(self, x: Value, axis: int) -> Value:
        """`x` as maps, for work that treats all positions alike."""
        if (rows := self.rows_along(x, axis)) is not None:
            self.require(rows.needs)
            return rows.base
        if x.ndim in (4, 5) and axis == x.ndim - 3:
            return self._steady(x)
        before, after = x.shape[:axis] or (1,), x.shape[axis + 1 :]
        shape = before[0], product(before[1:]), x.shape[axis], 1, product(after)
        return self.as_maps(x, axis, shape)

    def images(self, x: Value) -> Value:
        """`[..., C, H, W]` as maps with that height and width, and any leading dimensions."""
        rows = self.rows_along(x, x.ndim - 3)
        if rows is None:
            return self._steady(x)
        if (needs := equalities(rows.base.shape[-2:], x.shape[-2:])) is None:
            return self.as_maps(x, x.ndim - 3, (1, product(x.shape[:-3]), *x.shape[-3:]))
        self.require(rows.needs + needs)
        return rows.base

    def as_maps(self, x: Any, axis: int, shape: tuple[Size, ...]) -> Any:
        """`x` as maps of this shape."""
        like = x
        if (rows := self.rows_along(x, axis)) is not None:
            self.require(rows.needs)
            x, axis = rows.base, rows.base.ndim - 3
        x = self._steady(x)
        if tuple(x.shape) == shape and axis == len(shape) - 3:
            return x
        return self.add("regroup", (x, axis, list(shape), len(shape) - 3), shape, like)

    def with_time(self, maps: Value) -> Value:
        return maps if maps.ndim == 5 else self.as_maps(maps, 1, (1, *maps.shape))

    def define(self, value: Value, rows: Rows) -> None:
        """Makes the model's `value` as a view of the maps that a layer gave."""
        base = rows.base
        if not rows.is_in_order(value):
            order = sorted(
                range(value.ndim), key=lambda dim: (rows.ranks[dim] == CHANNELS, rows.ranks[dim])
            )
            shape = [value.shape[dim] for dim in order]
            ordered = self.add(
                "regroup", (base, base.ndim - 3, shape, value.ndim - 1), shape, value
            )
            op, args = "torch.permute", (ordered, [order.index(dim) for dim in range(value.ndim)])
        elif value.shape == base.shape and rows.axis == base.ndim - 3:
            op, args = "identity", (base,)  # type: ignore[assignment]
        else:
            op, args = "regroup", (base, base.ndim - 3, list(value.shape), rows.axis)  # type: ignore[assignment]
        self.steps.append(Step(op, args, result=value, scope=self.scope))
        self._note(value, replace(rows, is_private=True, needs=()))

    def _note(self, value: Value, rows: Rows) -> None:
        if not self.is_written(value):
            self._rows[value] = replace(rows, is_private=rows.is_private and self.is_private(value))

    def _steady(self, x: Any) -> Any:
        """A layer reads its input at the place of its last part, by when a write may have come."""
        if isinstance(x, Value) and self._writes_left[x.memory]:
            return self.add("Tensor.clone", (x,), x.shape, x)
        return x
