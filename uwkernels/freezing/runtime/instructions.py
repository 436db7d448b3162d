"""A step as it runs: a call that reads and writes numbered places."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor

from uwkernels.freezing.program.steps import Step
from uwkernels.freezing.program.trees import leaves
from uwkernels.freezing.runtime.operations import Unmet
from uwkernels.ops import PackedSpikes


class Instruction(NamedTuple):
    function: Callable[..., Any]
    reads: list[int]
    keywords: tuple[str, ...]  # the names of the last of those
    writes: int | list[int]  # a list stands for the result's leaves
    spent: list[int]  # the places that nothing reads afterwards
    step: Step | None = None  # None for one that only gathers arguments

    @property
    def results(self) -> list[int]:
        return [self.writes] if isinstance(self.writes, int) else self.writes


def execute(instructions: Iterable[Any], values: Any) -> None:
    """Anything among them that is no instruction is called with `values`."""
    for instruction in instructions:
        if type(instruction) is not Instruction:
            instruction(values)
            continue
        function, reads, keywords, writes, spent, _ = instruction
        arguments = [values[place] for place in reads]
        if keywords:
            count = len(arguments) - len(keywords)
            named = dict(zip(keywords, arguments[count:], strict=True))
            result = function(*arguments[:count], **named)
        else:
            result = function(*arguments)
        if isinstance(writes, int):
            values[writes] = result
        else:
            for place, part in zip(writes, _parts(result, len(writes)), strict=True):
                values[place] = part
        for place in spent:
            values[place] = None


def _parts(result: Any, count: int) -> Any:
    is_flat = type(result) in (list, tuple) and all(
        isinstance(part, Tensor | PackedSpikes) for part in result
    )
    parts = result if is_flat else leaves(result)
    if len(parts) != count:
        raise Unmet
    return parts


def as_list(*items: Any) -> list[Any]:
    return list(items)


def as_tuple(*items: Any) -> tuple[Any, ...]:
    return items
