"""Arithmetic, slices of steps and stacks of them, as steps on the maps behind their arguments.

Hand-written neurons and residual sums then keep the layers' layout, and run in the engine.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.freezing.passes.counts import unrounded
from uwkernels.freezing.passes.maps import Maps
from uwkernels.freezing.passes.rows import Rows
from uwkernels.freezing.program.sizes import apply, product, quotient
from uwkernels.freezing.program.steps import Step, Value

_SWAPPED = {"add": "add", "mul": "mul", "sub": "rsub"}  # the same with the operands exchanged


class _Arithmetic(NamedTuple):
    name: str  # as `runtime.operations.pointwise` takes it
    x: Any
    other: Any


def _arithmetic_of(maps: Maps, step: Step) -> _Arithmetic | None:
    if step.name == "round" and (levels := unrounded(maps, step)) is not None:
        return _Arithmetic("levels", levels.x, levels.most)
    names: tuple[str, ...] = ("add", "sub", "rsub", "mul", "div")
    if step.name == "to" and len(step.args) == 2 and (maker := maps.ranges.maker(step.args[0])):
        step, names = maker, ("gt", "ge")  # a comparison, and then its result as floats
    if step.name not in names or step.kwargs or len(step.args) != 2:
        return None
    x, other = step.args
    if step.name in _SWAPPED and not _rows(maps, x) and isinstance(other, Value):
        return _Arithmetic(_SWAPPED[step.name], other, x)
    return _Arithmetic(step.name, x, other)


def _rows(maps: Maps, x: Any) -> Rows | None:
    is_plain = isinstance(x, Value) and x.dtype == torch.float32 and not maps.is_written(x)
    rows = maps.rows(x) if is_plain else None
    return rows if rows is not None and rows.is_in_order(x) else None


def _add(maps: Maps, step: Step, op: str, args: tuple[Any, ...], shape: Any, axis: int) -> None:
    (result,) = step.results
    base = maps.add(op, args, shape, result)
    maps.define(result, Rows.of(base, result.ndim, axis))


def pointwise(maps: Maps, step: Step) -> bool:
    result = step.result
    if not isinstance(result, Value) or result.dtype != torch.float32 or maps.is_written(result):
        return False
    found = _arithmetic_of(maps, step)
    rows = None if found is None else _rows(maps, found.x)
    if found is None or rows is None or found.x.ndim != result.ndim:
        return False
    name, x, other = found
    if isinstance(other, Tensor) and other.numel() == 1 and not other.is_meta:
        other = other.item()
    if isinstance(other, Value):
        needs = maps.same_shape(x, other)
        if needs is None or other.dtype != x.dtype or maps.is_written(other):
            return False
        maps.require(needs)
        other = maps.as_maps(other, rows.axis, rows.base.shape)
    elif not isinstance(other, int | float):
        return False
    maps.require(rows.needs)
    _add(maps, step, "pointwise", (name, rows.base, other), rows.base.shape, rows.axis)
    return True


def in_steps(maps: Maps, x: Any) -> tuple[Value, Rows] | None:
    """The maps behind `x`, with its first dimension as their time."""
    rows = _rows(maps, x)
    if (
        rows is None
        or rows.axis == 0
        or quotient(product(rows.base.shape[:-3]), x.shape[0]) is None
    ):
        return None
    images = apply("floordiv", product(rows.base.shape[:-3]), x.shape[0])
    return maps.as_maps(x, rows.axis, (x.shape[0], images, *rows.base.shape[-3:])), rows


def selecting(maps: Maps, step: Step) -> bool:
    """`x[t]`, where nothing writes into it."""
    if step.name != "getitem" or type(step.args[1]) is not int or step.args[1] < 0:
        return False
    x, t = step.args
    if not isinstance(x, Value) or x.shape[0] == 1 or (found := in_steps(maps, x)) is None:
        return False
    base, rows = found
    _add(maps, step, "select_step", (base, t), (1, *base.shape[1:]), rows.axis - 1)
    return True


def stacking(maps: Maps, step: Step) -> bool:
    if step.name != "stack" or step.argument(1, "dim", step.kwargs.get("axis", 0)) != 0:
        return False
    parts = step.argument(0, "tensors")
    rows = _rows(maps, parts[0])
    if rows is None or maps.is_written(step.results[0]):
        return False
    if not all((found := _rows(maps, part)) and found.axis == rows.axis for part in parts):
        return False
    needs = [maps.same_shape(parts[0], part) for part in parts]
    if None in needs:
        return False
    for each in needs:
        maps.require(each or ())
    shape = 1, product(rows.base.shape[:-3]), *rows.base.shape[-3:]
    steps = [maps.as_maps(part, rows.axis, shape) for part in parts]
    _add(maps, step, "stack_steps", (steps,), (len(parts), *shape[1:]), rows.axis + 1)
    return True


def firing(maps: Maps, step: Step) -> bool:
    """A neuron that no layer can hold, such as one with integer spikes."""
    if step.name != "ops.fire" or step.argument(3, "all_potentials") or step.args[1] is not None:
        return False
    (x, _, neuron), (spikes, end) = step.args[:3], step.results
    has_numbers = isinstance(neuron.threshold, float) and neuron.leaks is None
    if not has_numbers or maps.is_read(end) or maps.is_written(spikes):
        return False
    if (found := in_steps(maps, x)) is None:
        return False
    base, rows = found
    results: list[Value | None] = [Value(base.shape, x.dtype), Value(base.shape[1:], end.dtype)]
    maps.steps.append(Step(step.op, (base, None, neuron, False), step.kwargs, results, step.scope))
    maps.define(spikes, Rows.of(maps.steps[-1].results[0], spikes.ndim, rows.axis))
    return True
