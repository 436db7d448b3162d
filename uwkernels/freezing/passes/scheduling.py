"""The last pass: what runs, in which order, and which steps may write in place."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from uwkernels.freezing.passes.aliasing import out_of_place
from uwkernels.freezing.program.functions import FUNCTIONS, kind_of
from uwkernels.freezing.program.sizes import Formula
from uwkernels.freezing.program.steps import Program, Step, Value, needed_values
from uwkernels.freezing.program.trees import leaves, map_leaves

_HAVE_EFFECTS = ("expect", "module", "hook")
_GIVE_NEW_MEMORY = ("layer", "cat", "conv2d", "linear", "matmul", "ops.unpack_spikes", "pointwise")


def drop_unused(program: Program) -> Program:
    """Random draws stay, so that a seeded frozen call draws what the model does."""
    needed = set(needed_values(program.outputs))
    memories = {value.memory for value in needed}
    kept = []
    for step in reversed(program.steps):
        is_seen = any(x.memory in memories for x in step.writes) or not needed.isdisjoint(
            step.results
        )
        if is_seen or step.op in _HAVE_EFFECTS or kind_of(step.op) == "random":
            reads = list(needed_values((step.args, step.kwargs)))
            needed.update(reads)
            memories.update(value.memory for value in reads)
            kept.append(step)
    return replace(program, steps=kept[::-1])


def schedule(program: Program) -> Program:
    """Formulas become steps, each as early as it can be, so that a wrong size stops a call soon."""
    program = drop_unused(program)
    scheduler = _Scheduler(program)
    inputs = map_leaves(scheduler.bare, program.inputs)
    scheduler.after(-1)
    for index, step in enumerate(program.steps):
        scheduler.take(step)
        scheduler.after(index)
    outputs = map_leaves(scheduler.operand, program.outputs)
    return _with_safe_writes(
        replace(program, inputs=inputs, steps=scheduler.steps, outputs=outputs)
    )


class _Scheduler:
    def __init__(self, program: Program) -> None:
        self.steps: list[Step] = []
        self._new: dict[Any, Any] = {}  # for each value and formula
        born = {x: index for index, step in enumerate(program.steps) for x in step.results}
        self._due: defaultdict[int, dict[Formula, Step | None]] = defaultdict(dict)
        for step in [*program.steps, Step("", (program.outputs,))]:
            for formula in (x for x in leaves((step.args, step.kwargs)) if isinstance(x, Formula)):
                due = self._due[max(born.get(value, -1) for value in formula.reads)]
                due[formula] = step if step.op == "expect" else due.get(formula)

    def bare(self, value: Any) -> Any:
        """A value without what only the passes need."""
        if isinstance(value, Value):
            self._new[value] = Value((0,) * value.ndim, value.dtype)
        return self._new[value] if isinstance(value, Value) else value

    def operand(self, x: Any) -> Any:
        if isinstance(x, Formula) and x not in self._new:
            args = tuple(map(self.operand, x.args))
            self._new[x] = args[0] if x.op == "number" else Value()
            if x.op != "number":
                op = "size" if x.op == "size" else f"math.{x.op}"
                self.steps.append(Step(op, args, result=self._new[x]))
        return self._new[x] if isinstance(x, Value | Formula) else x

    def take(self, step: Step) -> None:
        if step.op == "identity" and isinstance(step.args[0], Value):
            self._new[step.result] = self._new[step.args[0]]
        elif step.op != "expect":
            new = step.with_arguments(self.operand)
            writes = tuple(map(self.operand, step.writes))
            self.steps.append(
                replace(new, result=map_leaves(self.bare, step.result), writes=writes)
            )

    def after(self, index: int) -> None:
        for formula, expectation in self._due.pop(index, {}).items():
            self.operand(formula)
            if expectation is not None:
                self.steps.append(expectation.with_arguments(self.operand))


def _is_in_place(step: Step) -> bool:
    function = FUNCTIONS.get(step.op)
    return function is not None and bool(function.out_of_place or step.kwargs.get("inplace"))


def _with_safe_writes(program: Program) -> Program:
    """A write that the model hid from everyone stays in place only if the passes kept it hidden."""
    readers = [step for step in program.steps if step.op != "size"]
    uses = Counter(x for step in readers for x in step.operands)
    uses.update(x for x in leaves(program.outputs) if isinstance(x, Value))
    fresh: set[Value] = set()
    steps = []
    for step in program.steps:
        target = step.args[0] if step.args else None
        if _is_in_place(step) and not step.writes and not (target in fresh and uses[target] == 1):
            step = out_of_place(step) or step
        is_new = step.name in _GIVE_NEW_MEMORY or kind_of(step.op) in ("elementwise", "same shape")
        if is_new and not step.writes:
            fresh.update(step.results)
        steps.append(replace(step, writes=()))
    return replace(program, steps=steps)
