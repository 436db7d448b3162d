"""A program as a flat list of calls on numbered places."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.freezing.program.functions import FUNCTIONS
from uwkernels.freezing.program.steps import Call, Program, Step, Value
from uwkernels.freezing.program.trees import leaves, map_leaves, outline
from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.freezing.runtime.operations import IN_PYTHON, OPERATIONS, Unmet
from uwkernels.freezing.runtime.streaming import StreamState
from uwkernels.ops import PackedSpikes

_STATE = 0  # the place of a stream's state


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    reads: list[int]
    keywords: tuple[str, ...]  # the names of the last of those
    writes: int | list[int]
    spent: list[int]  # the places that nothing reads afterwards


def describe(leaf: Any) -> Any:
    """What an argument must share with the one that a program was captured on."""
    if isinstance(leaf, Tensor | Value):
        return leaf.ndim, leaf.dtype
    if isinstance(leaf, PackedSpikes):
        return leaf.words.ndim, None
    return type(leaf), leaf if isinstance(leaf, bool | int | float | str) else id(leaf)


class Runner:
    """Prepares a scheduled program's layers for its device, and runs it. Threads may share it."""

    def __init__(self, program: Program, dtype: torch.dtype = torch.float32) -> None:
        self.program, self._dtype = program, dtype
        self._start: list[Any] = [None]  # what each place holds at first: a constant, or nothing
        self._arranged: dict[Any, Tensor] = {}
        self._places: dict[Value, int] = {}
        self._instructions: list[_Instruction] = []
        self._outline = outline(program.inputs, describe)
        self._inputs = [self._new_place(x) for x in leaves(program.inputs)]
        arguments = program.inputs.args
        is_flat = len(self._inputs) == len(arguments) + 1 and program.inputs.carried is None
        # The usual call, of tensors alone, is checked without walking through a tree.
        self._flat = (
            [describe(x) for x in arguments]
            if is_flat and all(isinstance(x, Value) and x.dtype for x in arguments)
            else None
        )
        for step in program.steps:
            self._add(step)
        self._output = self._place(program.outputs, fresh=True)
        self._arranged.clear()
        last_use = {
            place: index for index, i in enumerate(self._instructions) for place in _touched(i)
        }
        for place, index in last_use.items():
            if place not in (_STATE, self._output) and self._start[place] is None:
                self._instructions[index].spent.append(place)

    def __call__(self, call: Call, state: StreamState | None = None) -> Any:
        """Raises `Unmet` if the program was not made for such a call."""
        values = self._start.copy()
        values[_STATE] = state
        for place, leaf in zip(self._inputs, self._checked_leaves(call), strict=False):
            values[place] = leaf
        for function, reads, keywords, writes, spent in self._instructions:
            arguments = [values[place] for place in reads]
            if keywords:
                count = len(arguments) - len(keywords)
                result = function(
                    *arguments[:count], **dict(zip(keywords, arguments[count:], strict=True))
                )
            else:
                result = function(*arguments)
            if isinstance(writes, int):
                values[writes] = result
            else:
                parts = (
                    result
                    if isinstance(result[0] if len(result) else None, Tensor | PackedSpikes)
                    and len(result) == len(writes)
                    else leaves(result)
                )
                if len(parts) != len(writes):
                    raise Unmet
                for place, part in zip(writes, parts, strict=True):
                    values[place] = part
            for place in spent:
                values[place] = None
        return values[self._output]

    def _checked_leaves(self, call: Call) -> Any:
        if self._flat is not None and not call.kwargs and call.carried is None:
            if [describe(x) for x in call.args] == self._flat:
                return call.args
        elif outline(call, describe) == self._outline:
            return leaves(call)
        raise Unmet

    def _add(self, step: Step) -> None:
        args, kwargs = step.args, dict(step.kwargs)
        if step.op == "layer":
            function: Any = PreparedLayer(args[0], self._dtype, self._arranged)
            args = args[1:]
        elif step.op in IN_PYTHON:
            function, args = args[0], args[1:]
        else:
            function = OPERATIONS[step.op] if step.op in OPERATIONS else FUNCTIONS[step.op].call
        if step.op == "ops.unpack_spikes" and args[1:] == (torch.float32,):
            args = args[0], self._dtype
        if step.name == "linear" and self._dtype != torch.float32:  # or autocast would, each call
            args = tuple(x.to(self._dtype) if isinstance(x, Tensor) else x for x in args)
        reads = [self._place(x) for x in (*args, *kwargs.values())]
        keywords = tuple(kwargs)
        if step.op in ("layer", "ops.fire"):
            reads, keywords = [*reads, _STATE], (*keywords, "state")
        result = step.result
        writes = (
            [*map(self._new_place, result)] if isinstance(result, list) else self._new_place(result)
        )
        self._instructions.append(_Instruction(function, reads, keywords, writes, []))

    def _new_place(self, value: Any, constant: Any = None) -> int:
        self._start.append(constant)
        if isinstance(value, Value):
            self._places[value] = len(self._start) - 1
        return len(self._start) - 1

    def _place(self, tree: Any, fresh: bool = False) -> int:
        """Where `tree` will be, with its values filled in. A `fresh` one is built in each call."""
        if isinstance(tree, Value):
            return self._places[tree]
        values = [leaf for leaf in leaves(tree) if isinstance(leaf, Value)]
        if not values and not fresh:
            return self._new_place(None, tree)
        if type(tree) in (list, tuple):
            build: Any = _as_list if type(tree) is list else _as_tuple
            reads = [self._place(item, fresh) for item in tree]
        else:
            build, reads = functools.partial(_filled, tree), [self._places[x] for x in values]
        self._instructions.append(_Instruction(build, reads, (), self._new_place(None), []))
        return len(self._start) - 1


def _touched(instruction: _Instruction) -> list[int]:
    writes = instruction.writes
    return [*instruction.reads, *([writes] if isinstance(writes, int) else writes)]


def _as_list(*items: Any) -> list[Any]:
    return list(items)


def _as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _filled(tree: Any, *values: Any) -> Any:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Value) else leaf, tree)
