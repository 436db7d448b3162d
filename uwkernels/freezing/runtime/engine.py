"""Each run of spiking steps on a CPU as one call of the engine in csrc/cpu/engine."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.freezing.program.steps import Value
from uwkernels.freezing.runtime.instructions import Instruction, execute
from uwkernels.freezing.runtime.layer import in_steps
from uwkernels.freezing.runtime.native_layers import NativeLayers, is_encoder
from uwkernels.freezing.runtime.planning import Output, Planner, can_plan
from uwkernels.ops import PackedSpikes
from uwkernels.ops.layout import distinct_steps
from uwkernels.ops.transposing import made_contiguous

MOST_PLANS = 16  # sizes that a run remembers


class _Plan(NamedTuple):
    native: Any
    inputs: list[int]  # which of the run's inputs it reads, in its own order
    outputs: list[Output]


class NativeRun:
    """Called with a runner's values. For operands that the engine refuses, the instructions run
    one by one, and so raise their own errors."""

    def __init__(
        self, instructions: list[Instruction], constants: Sequence[Any], layers: NativeLayers
    ) -> None:
        self.instructions, self._constants, self._layers = instructions, constants, layers
        made = [place for instruction in instructions for place in instruction.results]
        self._spent = [place for instruction in instructions for place in instruction.spent]
        self._outputs = [place for place in made if place not in self._spent]
        read = (place for instruction in instructions for place in instruction.reads)
        self._inputs = [x for x in dict.fromkeys(read) if x not in made and constants[x] is None]
        self._encoder = instructions[0] if is_encoder(instructions[0].function) else None
        self._plans: dict[Any, _Plan | None] = {}

    def __call__(self, values: list[Any]) -> None:
        cpu = native()
        given = [_channels_last(values[place]) for place in self._inputs[bool(self._encoder) :]]
        has_time = False
        if self._encoder is not None:
            given.insert(0, _frames(self._encoder, values))
            has_time = getattr(values[self._encoder.reads[0]], "ndim", 0) == 5
        key = cpu, torch.get_num_threads(), has_time, *map(_form, given)
        plan = self._plans[key] if key in self._plans else self._new_plan(key, cpu, given, has_time)
        if plan is None:
            execute(self.instructions, values)
            return
        results = [torch.empty(out.sizes, dtype=out.dtype, device="cpu") for out in plan.outputs]
        tensors = [_tensor_of(given[index]) for index in plan.inputs] + results
        plan.native.run([x.data_ptr() for x in tensors])
        for place in self._spent:
            values[place] = None
        for place, output, result in zip(self._outputs, plan.outputs, results, strict=True):
            values[place] = output.wrap(result)

    def _new_plan(
        self, key: Any, cpu: ModuleType, given: list[Any], has_time: bool
    ) -> _Plan | None:
        planner = Planner(cpu, self._layers, given, has_time)
        try:
            values = list(self._constants)
            for index, place in enumerate(self._inputs):
                values[place] = planner.input(index)
            planned = (i._replace(function=planner.function_for(i)) for i in self.instructions)
            execute(planned, values)
            outputs = [planner.output(values[place]) for place in self._outputs]
            planner.plan.finish()
            plan = _Plan(planner.plan, planner.inputs_read, outputs)
        except (AttributeError, TypeError, ValueError):
            plan = None
        # A new dictionary, since other threads may be reading this one.
        self._plans = dict([*list(self._plans.items())[1 - MOST_PLANS :], (key, plan)])
        return plan


def _frames(encoder: Instruction, values: list[Any]) -> Any:
    """Its input as `[T, N, C, H, W]`, with a stride of 0 if all steps are equal."""
    layer: Any = encoder.function
    x, steps = values[encoder.reads[0]], values[encoder.reads[3]]
    if not isinstance(x, Tensor):
        return x
    x = in_steps(x, 1 if layer.layer.repeats else steps)
    return x if len(x) == 1 else distinct_steps(x).expand_as(x)


def _channels_last(x: Any) -> Any:
    if isinstance(x, PackedSpikes):
        return x if x.words.is_contiguous() else PackedSpikes(x.words.contiguous(), x.channels)
    if isinstance(x, Tensor) and x.ndim >= 4:
        return made_contiguous(x.movedim(-3, -1)).movedim(-1, -3)
    return x


def _tensor_of(x: Any) -> Tensor:
    return x.words if isinstance(x, PackedSpikes) else x


def _form(x: Any) -> Any:
    """All that a plan depends on."""
    if not isinstance(x, Tensor | PackedSpikes):
        return x if isinstance(x, int) else type(x)
    tensor = _tensor_of(x)
    facts = type(tensor), tensor.dtype, tensor.is_cpu, tensor.is_neg(), tensor.data_ptr() % 4
    return x.shape, tensor.stride(), facts


def with_native_runs(
    instructions: list[Instruction], constants: Sequence[Any]
) -> list[Instruction | NativeRun]:
    layers = NativeLayers()
    result: list[Instruction | NativeRun] = []
    run: list[Instruction] = []
    own: set[Value] = set()  # what the run has made
    gathering: list[Instruction] = []  # the arguments of the next step

    def end_run() -> None:
        has_work = any(i.step and i.step.op in ("layer", "max_pool") for i in run)
        result.extend([NativeRun(run.copy(), constants, layers)] if has_work else run)
        run.clear()
        own.clear()

    for instruction in instructions:
        if instruction.step is None:
            gathering.append(instruction)
            continue
        joins = can_plan(instruction, own)
        if not joins or is_encoder(instruction.function):
            end_run()
        (run if joins else result).extend([*gathering, instruction])
        own.update(instruction.step.results if joins else ())
        gathering.clear()
    end_run()
    return [*result, *gathering]
