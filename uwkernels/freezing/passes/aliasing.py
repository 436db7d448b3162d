"""Writes in place. Most change a tensor that nothing else sees, and are then plain results."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch

from uwkernels.freezing.program.functions import FUNCTIONS
from uwkernels.freezing.program.steps import Program, Step, Value
from uwkernels.freezing.program.trees import leaves, map_leaves


def out_of_place(step: Step) -> Step | None:
    """The step that gives as a new tensor what `step` writes into its first argument."""
    function = FUNCTIONS.get(step.op)
    if function is None or step.kwargs.get("out") is not None:
        return None
    if step.kwargs.get("inplace"):
        return replace(step, kwargs=step.kwargs | {"inplace": False})
    has_twin = function.out_of_place in FUNCTIONS and function.kind in ("elementwise", "view")
    return replace(step, op=str(function.out_of_place)) if has_twin and _keeps_type(step) else None


def _keeps_type(step: Step) -> bool:
    """In place, the result has the first argument's type, which a wider operand would change."""
    target = step.args[0] if step.args else None
    if not isinstance(target, Value) or target.dtype is None:
        return False
    operands = [x for x in leaves((step.args, step.kwargs)) if isinstance(x, Value | torch.Tensor)]
    dtypes = {x.dtype for x in operands if x.dtype is not None}
    return all(torch.promote_types(target.dtype, dtype) == target.dtype for dtype in dtypes)


def settle_writes(program: Program) -> Program:
    """Leaves `Step.writes` only where a write is seen through another value.

    Such a memory starts as a copy in the model's own layout, so that its views stay views.
    Everywhere else the layout is free, and `view` becomes `reshape`.
    """
    inputs = [leaf for leaf in leaves(program.inputs) if isinstance(leaf, Value)]
    born: dict[Value, float] = dict.fromkeys(inputs, -1)
    last_read: dict[Value, float] = {}
    for index, step in enumerate(program.steps):
        last_read |= dict.fromkeys(step.operands, index)
        born |= dict.fromkeys(step.results, index)
    last_read |= {leaf: math.inf for leaf in leaves(program.outputs) if isinstance(leaf, Value)}
    sharing = defaultdict(list)
    for value in born:
        sharing[value.memory].append(value)

    shared = {
        target.memory
        for index, step in enumerate(program.steps)
        for target in step.writes
        if out_of_place(step) is None
        or any(born[x] < index < last_read.get(x, -1) for x in sharing[target.memory])
    }
    roots = {sharing[memory][0] for memory in shared}
    steps: list[Step] = []

    def renamed(value: Any) -> Any:
        if not (isinstance(value, Value) and value in roots):
            return value
        fresh = Value(value.shape, value.dtype)
        copies.append(Step("in_order", (fresh, value.order, True), result=value))
        return fresh

    copies: list[Step] = []
    new_inputs = map_leaves(renamed, program.inputs)
    for step in program.steps:
        steps += copies
        copies = []
        step = replace(step, writes=tuple(x for x in step.writes if x.memory in shared))
        if step.name == "view" and step.results[0].memory not in shared:
            step = _as_reshape(step)
        steps.append(replace(step, result=map_leaves(renamed, step.result)))
    return replace(program, inputs=new_inputs, steps=steps + copies)


def _as_reshape(step: Step) -> Step:
    if any(isinstance(x, torch.dtype) for x in (*step.args, *step.kwargs.values())):
        return step
    shape = {"shape": step.kwargs["size"]} if "size" in step.kwargs else {}
    return replace(step, op="Tensor.reshape", kwargs=shape)
