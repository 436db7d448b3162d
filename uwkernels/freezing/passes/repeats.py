"""An image that is shown at every step is convolved and pooled once, up to the first neuron."""

from dataclasses import replace
from typing import NamedTuple

from uwkernels.freezing.program.sizes import product, quotient
from uwkernels.freezing.program.steps import Program, Step, Value
from uwkernels.freezing.program.views import keeps_elements, listed


class _Repeated(NamedTuple):
    """A value's elements are those of `once`, so many times over."""

    once: Value
    times: int


def compute_once(program: Program) -> Program:
    """For a program whose layers have been fused."""
    written = {x.memory for step in program.steps for x in step.writes}
    known: dict[Value, _Repeated] = {}
    steps: list[Step] = []
    for step in program.steps:
        is_steady = not any(x.memory in written for x in (*step.operands, *step.results))
        x = step.args[1] if step.op == "layer" else step.argument(0, "input")
        given = known.get(x) if is_steady and isinstance(x, Value) else None
        if (
            given
            and step.op in ("layer", "max_pool")
            and (instead := _on_one(step, x, given, known))
        ):
            steps += instead
            continue
        steps.append(step)
        if given and (keeps_elements(step) or _cuts_images_anew(step)):
            known[step.results[0]] = given
        elif is_steady and isinstance(x, Value) and (count := _count_of(step, x)):
            known[step.results[0]] = _Repeated(x, count)
    return replace(program, steps=steps)


def _count_of(step: Step, x: Value) -> int | None:
    """How often a step repeats the whole of `x`."""
    if step.name == "repeat":
        count, *others = listed(step, 1, "repeats")
        is_whole = all(isinstance(size, int) and size == 1 for size in others)
    elif step.name == "expand" and step.results[0].ndim:
        count, *others = step.results[0].shape
        is_whole = x.shape in (tuple(others), (1, *others))
    else:
        return None
    return count if is_whole and isinstance(count, int) and count > 1 else None


def _cuts_images_anew(step: Step) -> bool:
    if step.op != "regroup":
        return False
    x, axis, shape, new_axis = step.args
    return axis == x.ndim - 3 and new_axis == len(shape) - 3 and tuple(shape[-3:]) == x.shape[-3:]


def _on_one(step: Step, x: Value, given: _Repeated, known: dict[Value, _Repeated]) -> list[Step]:
    """The steps that do the same from one copy; none if that cannot be."""
    images = quotient(product(x.shape[:-3]), given.times)
    if images is None:
        return []
    once = Value((1, images, *x.shape[-3:]), x.dtype)
    steps = [Step("torch.reshape", (given.once, list(once.shape)), {}, once, step.scope)]
    if given.once.shape == once.shape:
        once, steps = given.once, []
    if step.op == "layer":
        layer, _, shortcut, start, length = step.args
        if layer.source not in ("floats", "none") or shortcut is not None or layer.repeats:
            return []
        if layer.neuron is not None:
            args = replace(layer, repeats=True), once, None, start, length
            return [*steps, replace(step, args=args)] if length == given.times else []
        if length is not None:  # each step has its own scale and shift
            return []
    (result,) = step.results
    made = Value((1, images, *result.shape[-3:]), result.dtype)
    stacked = Value((given.times, *made.shape[1:]), result.dtype)
    known[result] = _Repeated(made, given.times)
    return [
        *steps,
        replace(step.with_arguments(lambda each: once if each is x else each), result=made),
        Step("stack_steps", ([made] * given.times,), {}, stacked, step.scope),
        Step("regroup", (stacked, 2, list(result.shape), result.ndim - 3), {}, result, step.scope),
    ]
