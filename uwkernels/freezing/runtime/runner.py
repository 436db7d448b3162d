"""A program as a flat list of calls on numbered places."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from uwkernels.backends import uses_cpu_kernels
from uwkernels.freezing.program.functions import FUNCTIONS
from uwkernels.freezing.program.steps import Call, Program, Step, Value
from uwkernels.freezing.program.trees import leaves, map_leaves, outline
from uwkernels.freezing.runtime.engine import NativeRun, with_native_runs
from uwkernels.freezing.runtime.instructions import Instruction, as_list, as_tuple, execute
from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.freezing.runtime.matmul import matmul
from uwkernels.freezing.runtime.operations import IN_PYTHON, OPERATIONS, Unmet
from uwkernels.freezing.runtime.streaming import StreamState
from uwkernels.ops import PackedSpikes

_STATE = 0  # the place of a stream's state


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
        self._instructions: list[Instruction] = []
        self._outline = outline(program.inputs, describe)
        self._inputs = [self._new_place(x) for x in leaves(program.inputs)]
        # The usual call, of tensors alone, is checked without walking through a tree.
        arguments, kwargs, carried = program.inputs
        are_tensors = all(isinstance(x, Value) and x.dtype for x in arguments)
        is_flat = are_tensors and not kwargs and carried is None
        self._flat = [describe(x) for x in arguments] if is_flat else None
        for step in program.steps:
            self._add(step)
        self._output = self._place(program.outputs, fresh=True)
        self._arranged.clear()
        last_use = {place: i for i in self._instructions for place in (*i.reads, *i.results)}
        for place, instruction in last_use.items():
            if place not in (_STATE, self._output) and self._start[place] is None:
                instruction.spent.append(place)
        self._with_engine: Sequence[Instruction | NativeRun] = self._instructions
        if program.device.type == "cpu":
            self._with_engine = with_native_runs(self._instructions, self._start)

    def __call__(self, call: Call, state: StreamState | None = None) -> Any:
        """Raises `Unmet` if the program was not made for such a call."""
        values = self._start.copy()
        values[_STATE] = state
        for place, leaf in zip(self._inputs, self._checked_leaves(call), strict=False):
            values[place] = leaf
        is_plain = state is None and not torch.compiler.is_compiling() and uses_cpu_kernels()
        # A dispatch mode, such as an operation counter, must see each op.
        uses_engine = is_plain and not is_in_torch_dispatch_mode(include_infra_modes=True)
        execute(self._with_engine if uses_engine else self._instructions, values)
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
        elif step.name == "matmul" and len(args) == 2 and not kwargs:
            function = matmul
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
        self._instructions.append(Instruction(function, reads, keywords, writes, [], step))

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
            build: Any = as_list if type(tree) is list else as_tuple
            reads = [self._place(item, fresh) for item in tree]
        else:
            build, reads = functools.partial(_filled, tree), [self._places[x] for x in values]
        self._instructions.append(Instruction(build, reads, (), self._new_place(None), []))
        return len(self._start) - 1


def _filled(tree: Any, *values: Any) -> Any:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Value) else leaf, tree)
