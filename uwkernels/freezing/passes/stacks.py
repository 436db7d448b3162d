"""Loops over steps. Hand-written layers take a tensor apart, and fill another step by step.

The filling becomes a stack, and a stack of the same call on each step becomes one call on all.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from torch import Tensor

from uwkernels.freezing.passes.parts import affine_of
from uwkernels.freezing.passes.rows import Equality, equalities
from uwkernels.freezing.program.sizes import Formula, apply, example_of
from uwkernels.freezing.program.steps import Program, Step, Value, identity_of
from uwkernels.freezing.program.trees import outline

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


def restack(program: Program) -> Program:
    restacker = _Restacker(program)
    for step in program.steps:
        restacker.take(step)
    return replace(program, steps=restacker.steps)


class _Restacker:
    def __init__(self, program: Program) -> None:
        self.steps: list[Step] = []
        self._written = {x.memory for step in program.steps for x in step.writes}
        self._makers = {x: step for step in program.steps for x in step.results}

    def take(self, step: Step) -> None:
        whole = None
        if step.name == "stack" and step.argument(1, "dim", step.kwargs.get("axis", 0)) == 0:
            (result,), parts = step.results, list(step.argument(0, "tensors"))
            if self._is_steady(result) and all(
                self._is_steady(x) and x.dtype == result.dtype for x in parts
            ):
                whole = self._merged(parts)
        if whole is None:
            self.steps.append(step)
        else:
            self.steps.append(
                replace(step, op="torch.reshape", args=(whole, list(result.shape)), kwargs={})
            )

    def _is_steady(self, x: Any) -> bool:
        return isinstance(x, Value) and x.memory not in self._written

    def _merged(self, parts: list[Value]) -> Value | None:
        """The parts joined along their first dimension, if one call can make that."""
        makers = [self._maker(part) for part in parts]
        calls = [maker for maker in makers if maker is not None]
        if len(calls) < len(parts) or len(parts) < 2 or not parts[0].ndim:
            return None
        first, given = calls[0], [call.args[0] for call in calls]
        if not all(
            call.op == first.op and self._is_steady(x) for call, x in zip(calls, given, strict=True)
        ):
            return None
        shape = apply("mul", len(parts), parts[0].shape[0]), *parts[0].shape[1:]
        merged = Value(shape, parts[0].dtype)
        if first.name == "getitem":
            whole = given[0]
            are_in_order = all(
                call.args[0] is whole and type(call.args[1]) is int and call.args[1] == t
                for t, call in enumerate(calls)
            )
            if not are_in_order or (needs := equalities(whole.shape[:1], (len(parts),))) is None:
                return None
            self.steps += _expectations(needs, first.scope)
            self.steps.append(Step("torch.reshape", (whole, list(shape)), {}, merged, first.scope))
            return merged
        if not all(_treats_images_apart(call) and _has_options_of(call, first) for call in calls):
            return None
        if (inner := self._merged(given)) is None:
            return None
        self.steps.append(replace(first, args=(inner, *first.args[1:]), result=merged))
        return merged

    def _maker(self, x: Value) -> Step | None:
        step = self._makers.get(x)
        if step is not None and step.op == "identity" and isinstance(step.args[0], Value):
            return self._maker(step.args[0])
        return step if step is not None and step.args and step.result is x else None


def _treats_images_apart(step: Step) -> bool:
    if step.name == "batch_norm":
        return affine_of(step) is not None
    return step.name in ("conv2d", "max_pool2d", "avg_pool2d") and step.args[0].ndim == 4


def _has_options_of(step: Step, other: Step) -> bool:
    def options(call: Step) -> Any:
        return outline(
            (call.args[1:], call.kwargs), lambda x: identity_of(x) if isinstance(x, Tensor) else x
        )

    return options(step) == options(other)
