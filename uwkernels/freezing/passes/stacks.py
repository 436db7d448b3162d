"""Loops over steps. Hand-written layers fill a tensor step by step, and the next takes it apart.

The filling becomes a stack, and what is done to a stack is done to its slices instead. Each step
then flows from layer to layer on its own, and the stack is left unread.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from uwkernels.freezing.passes.aliasing import out_of_place
from uwkernels.freezing.passes.parts import affine_of, summands
from uwkernels.freezing.passes.rows import Equality, equalities
from uwkernels.freezing.program.sizes import Formula, apply, example_of
from uwkernels.freezing.program.steps import Program, Step, Value
from uwkernels.freezing.program.views import keeps_elements, permutation

_BLANK = ("zeros", "zeros_like", "empty", "empty_like")


def _expectations(needs: tuple[Equality, ...], scope: str) -> list[Step]:
    return [Step("expect", (apply("eq", *sizes), True), scope=scope) for sizes in needs]


def fills_as_stacks(program: Program) -> Program:
    """For a program whose writes have not been settled."""
    users, writers = defaultdict(list), defaultdict(list)
    for step in program.steps:
        for value in step.operands:
            users[value].append(step)
        for value in step.writes:
            writers[value.memory].append(step)
    instead: dict[Step, list[Step]] = {}
    for step in program.steps:
        if step.name in _BLANK and isinstance(blank := step.result, Value) and blank.ndim:
            fills = users[blank][: example_of(blank.shape[0])]
            stacking = _stacking(blank, fills, writers)
            if stacking is not None:
                instead |= {dropped: [] for dropped in (step, *fills)} | {fills[-1]: stacking}
    steps = [new for step in program.steps for new in instead.get(step, [step])]
    return replace(program, steps=steps)


def _stacking(blank: Value, fills: list[Step], writers: Any) -> list[Step] | None:
    """The steps that make `blank`, if its first users do nothing but set each of its slices."""
    length = example_of(blank.shape[0])
    if not all(
        s.name == "setitem" and s.args[0] is blank and type(s.args[1]) is int for s in fills
    ):
        return None
    by_index = {step.args[1]: step.args[2] for step in fills}
    if not length or by_index.keys() != set(range(length)):
        return None
    if any(isinstance(size, Formula) and blank in size.reads for size in blank.shape):
        return None
    parts, needs = [by_index[index] for index in range(length)], ()
    for part in parts:
        if not isinstance(part, Value) or part.dtype != blank.dtype or writers[part.memory]:
            return None
        if (more := equalities(blank.shape, (length, *part.shape))) is None:
            return None
        needs += more  # type: ignore[assignment]
    scope = fills[-1].scope
    if length == 1 and writers[blank.memory] == fills:
        made = Step("torch.unsqueeze", (parts[0], 0), result=blank, scope=scope)
    else:
        made = Step("torch.stack", (parts,), result=blank, scope=scope)
    return [*_expectations(tuple(dict.fromkeys(needs)), scope), made]


class _Slices(NamedTuple):
    dim: int
    parts: list[Value]


def unstack(program: Program) -> Program:
    """Only where a slice is taken in the end. Otherwise one call on the stack is the faster."""
    unstacker = _Unstacker({x.memory for step in program.steps for x in step.writes})
    for step in program.steps:
        unstacker.take(step)
    return replace(program, steps=unstacker.steps)


class _Unstacker:
    def __init__(self, written: set[int | None]) -> None:
        self.steps: list[Step] = []
        self._written = written
        self._slices: dict[Value, _Slices] = {}

    def take(self, step: Step) -> None:
        result = step.result
        values = [*step.operands, *step.results]
        if not isinstance(result, Value) or any(x.memory in self._written for x in values):
            self.steps.append(step)
            return
        x = step.argument(0, "input")
        known = self._slices.get(x) if isinstance(x, Value) else None
        if known and known.dim == 0 and step.name == "getitem" and type(step.args[1]) is int:
            self.steps.append(replace(step, op="identity", args=(known.parts[step.args[1]],)))
            return
        # Before the step itself, which may write into an operand that nothing else reads.
        if (found := self._slices_of(out_of_place(step) or step, known)) is not None:
            self._slices[result] = found
        self.steps.append(step)

    def _slices_of(self, step: Step, known: _Slices | None) -> _Slices | None:
        (result,) = step.results
        if step.name == "stack":
            parts, dim = (
                step.argument(0, "tensors"),
                step.argument(1, "dim", step.kwargs.get("axis", 0)),
            )
            are_alike = all(isinstance(x, Value) and x.dtype == result.dtype for x in parts)
            return _Slices(dim % result.ndim, list(parts)) if are_alike else None
        if known is None:
            return None
        x, (dim, parts) = step.argument(0, "input"), known
        if keeps_elements(step) and result.shape == x.shape:
            return known
        if (order := permutation(step)) is not None:
            inner = [axis - (axis > dim) for axis in order if axis != dim]
            calls = [
                replace(step, op="torch.permute", args=(part, inner), kwargs={}) for part in parts
            ]
            return self._each(calls, order.index(dim))
        if step.name == "batch_norm" and dim >= 2 and affine_of(step) and step.args:
            return self._each([replace(step, args=(part, *step.args[1:])) for part in parts], dim)
        other = self._slices.get(step.args[1]) if summands(step) else None
        if other is None or other.dim != dim or len(other.parts) != len(parts):
            return None
        pairs = zip(parts, other.parts, strict=True)
        is_alike = step.args[1].ndim == x.ndim
        return self._each([replace(step, args=pair) for pair in pairs], dim) if is_alike else None

    def _each(self, calls: list[Step], dim: int) -> _Slices:
        """Adds these steps, whose results are the slices of the one that they have now."""
        (whole,) = calls[0].results
        parts = [Value((*whole.shape[:dim], *whole.shape[dim + 1 :]), whole.dtype) for _ in calls]
        self.steps += [replace(call, result=part) for call, part in zip(calls, parts, strict=True)]
        return _Slices(dim, parts)
