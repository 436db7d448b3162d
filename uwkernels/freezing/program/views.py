"""What a step that only rearranges a tensor does to its dimensions."""

from collections.abc import Sequence
from typing import Any

from uwkernels.freezing.program.steps import Step, Value

_RESHAPES = ("reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze")
_SAME_VALUES = ("identity", "contiguous", "clone", "to", "ops.unpack_spikes", "ops.pack_spikes")


def listed(step: Step, position: int, *names: str) -> list[Any]:
    """Sizes or dimensions, which a method takes one by one or as one sequence."""
    given = step.args[position:] or [step.kwargs[name] for name in names if name in step.kwargs]
    return list(given[0] if given and isinstance(given[0], Sequence) else given)


def permutation(step: Step) -> list[int] | None:
    """For each dimension of the result, which of the argument's it is."""
    if step.name not in ("permute", "transpose", "t", "movedim"):
        return None
    ndim = step.argument(0, "input").ndim
    order = list(range(ndim))
    if step.name == "permute":
        return [dim % ndim for dim in listed(step, 1, "dims")]
    if step.name == "t":
        return order[::-1]
    names = ("dim0", "dim1") if step.name == "transpose" else ("source", "destination")
    first, second = step.argument(1, names[0]), step.argument(2, names[1])
    if not (ndim and isinstance(first, int) and isinstance(second, int)):
        return None
    if step.name == "transpose":
        order[first], order[second] = order[second], order[first]
    else:
        order.insert(second % ndim, order.pop(first))
    return order


def keeps_elements(step: Step) -> bool:
    """Whether its result has its first argument's elements, in their order."""
    x, result = step.argument(0, "input"), step.result
    if not (isinstance(x, Value) and isinstance(result, Value)):
        return False
    if step.name == "getitem":
        index = step.args[1] if isinstance(step.args[1], tuple) else (step.args[1],)
        takes_all = [part is None or part is ... or part == slice(None) for part in index]
        takes_the_only = type(index[0]) is int and x.shape[0] == 1 if index else False
        return all(takes_all[takes_the_only:])
    is_cast = None not in (x.dtype, result.dtype) and x.dtype != result.dtype
    is_move = step.name == "to" and (len(step.args) != 2 or step.args[1] is not result.dtype)
    return step.name in _RESHAPES + _SAME_VALUES and not is_cast and not is_move
