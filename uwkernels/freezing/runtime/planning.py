"""Telling the engine's plan what a run's instructions do, for one size of input.

The planner's methods take the arguments of the steps that they stand for, with `Planned` in the
place of each tensor. What the engine cannot do is a `ValueError` or a `TypeError`.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.freezing.program.layer import Neuron
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.freezing.program.trees import leaves
from uwkernels.freezing.runtime.instructions import Instruction
from uwkernels.freezing.runtime.layer import PreparedLayer
from uwkernels.freezing.runtime.native_layers import NativeLayers, is_encoder, suits_engine
from uwkernels.ops import PackedSpikes
from uwkernels.ops.sizes import ceil_div

ALWAYS_LOOK_UP = False  # even where rows would be faster; tests set it
# The planner's method for each operation on spikes, or on any maps.
_METHODS = {
    "ops.spike_denoise": "denoise",
    "ops.split_channels": "split",
    "ops.concat_channels": "join",
    "ops.upsample_spikes": "upsample",
    "max_pool": "max_pool",
    "binary_digits": "digits",
}
# The same for those that are worth including only on what the run has made.
_CHEAP_METHODS = {
    "pack_known_spikes": "pack",
    "ops.unpack_spikes": "unpack",
    "ops.fire": "fire",
    "pointwise": "pointwise",
    "select_step": "select_step",
    "stack_steps": "stack_steps",
}


def can_plan(instruction: Instruction, own: set[Value]) -> bool:
    """`own` is what the run has made so far. Only on that is a cheap step worth including."""
    step = instruction.step
    assert step is not None
    if step.op == "layer":
        return suits_engine(instruction.function) and step.args[3] is None
    if step.op == "ops.split_channels" and step.args[0].dtype == torch.float32:
        # Parts of floats are views, so copies will do only if nothing reads the whole again.
        return step.args[0] in own and instruction.reads[0] in instruction.spent
    if step.op in _METHODS:
        return True
    if step.op in _CHEAP_METHODS:
        are_maps = all(x.ndim in (4, 5) and x.dtype in (torch.float32, None) for x in step.operands)
        is_worth_it = step.op == "stack_steps" or not own.isdisjoint(step.operands)
        return are_maps and is_worth_it and _has_method(instruction, step)
    maps = [x for x in leaves(step.args[:1]) if isinstance(x, Value)]
    if not (maps and own.issuperset(maps) and isinstance(step.result, Value)):
        return False
    rank = maps[0].ndim
    if step.op == "regroup":
        _, axis, shape, new_axis = step.args
        return axis == rank - 3 and new_axis == len(shape) - 3 and len(shape) in (4, 5)
    if step.name == "sum":
        return (
            rank == 5 and step.argument(1, "dim") == 0 and step.kwargs.keys() <= {"dim", "keepdim"}
        )
    if step.name == "cat":
        return step.argument(1, "dim") in (-3, rank - 3) and len(maps) == len(step.args[0])
    return step.name == "contiguous" and not step.kwargs


def _has_method(instruction: Instruction, step: Step) -> bool:
    if step.op == "ops.unpack_spikes":
        return step.args[1:] == (torch.float32,) and step.args[0].ndim == 5
    if step.op == "pack_known_spikes":
        return step.args[0].ndim == 5
    if step.op != "ops.fire":
        return True
    x, start, neuron = step.args[:3]
    gives_only_spikes = instruction.results[1] in instruction.spent and step.args[3:] == (False,)
    has_numbers = isinstance(neuron.threshold, float) and neuron.leaks is None
    return gives_only_spikes and has_numbers and start is None and x.ndim == 5


class Planned:
    """A value in the plan, or an input that no step has read yet. To `trees`, it is a leaf."""

    def __init__(self, maps: Any = None, has_time: bool = True, index: int = -1) -> None:
        self.maps = maps
        self.has_time = has_time  # false for `[N, C, H, W]`
        self.index = index  # among the inputs
        self.is_contiguous = False  # whether it must have its channels first, as an output


class Output(NamedTuple):
    sizes: tuple[int, ...]  # in the order of memory
    dtype: torch.dtype
    wrap: Callable[[Tensor], Any]


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("the engine has no such step")


class Planner:
    def __init__(
        self, cpu: ModuleType, layers: NativeLayers, given: list[Any], image_has_time: bool
    ) -> None:
        """`image_has_time` says whether an encoder's input had one before it was given one."""
        self._image_has_time = image_has_time
        self.plan = cpu.Plan(torch.get_num_threads(), ALWAYS_LOOK_UP)
        self.inputs_read: list[int] = []
        self._cpu, self._layers, self._given = cpu, layers, given
        self._inputs: dict[int, Any] = {}

    def input(self, index: int) -> Any:
        x = self._given[index]
        if not isinstance(x, Tensor | PackedSpikes):
            _require(x is None or isinstance(x, int))
            return x
        tensor, dtype = (
            (x.words, torch.int32) if isinstance(x, PackedSpikes) else (x, torch.float32)
        )
        _require(type(tensor) is Tensor and tensor.is_cpu and tensor.dtype == dtype)
        _require(tensor.ndim in (4, 5) and tensor.data_ptr() % 4 == 0 and not tensor.is_neg())
        _require(tensor is x or tensor.shape[-1] == ceil_div(x.shape[2], 32))
        return Planned(index=index, has_time=tensor.ndim == 5)

    def output(self, x: Planned) -> Output:
        steps, images, channels, *sides = (maps := self._maps(x)).shape
        lead = (steps, images) if x.has_time else (images,)
        self.plan.output(maps, x.is_contiguous)
        if maps.is_packed:
            wrap = functools.partial(PackedSpikes, channels=channels)
            return Output((*lead, *sides, ceil_div(channels, 32)), torch.int32, wrap)
        if x.is_contiguous:
            return Output((*lead, channels, *sides), torch.float32, lambda maps: maps)
        return Output((*lead, *sides, channels), torch.float32, lambda rows: rows.movedim(-1, -3))

    def function_for(self, instruction: Instruction) -> Callable[..., Any]:
        if isinstance(instruction.function, PreparedLayer):
            return functools.partial(self.layer, instruction.function)
        step = instruction.step
        methods = _METHODS | _CHEAP_METHODS
        return getattr(self, methods.get(step.op, step.name)) if step else instruction.function

    def _maps(self, x: Planned) -> Any:
        if x.maps is not None:
            return x.maps
        if x.index not in self._inputs:
            given = self._given[x.index]
            shape = given.shape if x.has_time else (1, *given.shape)
            self._inputs[x.index] = self.plan.input(shape, isinstance(given, PackedSpikes))
            self.inputs_read.append(x.index)
        return self._inputs[x.index]

    def _steps(self, x: Planned) -> Any:
        _require(x.has_time)
        return self._maps(x)

    def _cut(self, x: Planned, steps: int | None) -> Any:
        """With its steps and images divided anew into so many steps."""
        before, images, *others = (maps := self._maps(x)).shape
        _require(steps is None or steps > 0)
        return (
            self.plan.regroup(maps, (steps, before * images // steps, *others)) if steps else maps
        )

    def layer(
        self, layer: PreparedLayer, x: Any, shortcut: Any, potential: Any, steps: Any, state: None
    ) -> Planned:
        _require(potential is None)
        made, repeats = self._layers.of(self._cpu, layer), layer.layer.repeats
        if is_encoder(layer):
            _require(shortcut is None)
            frames = self._given[x.index]
            has_time = layer.rule is not None or steps is not None or self._image_has_time
            steps = steps if repeats else len(frames)
            frames = frames if frames.stride(0) or layer.rule is None else frames[:1]
            self.inputs_read.append(x.index)
            self._inputs[x.index] = None  # its strides suit no other step
            return Planned(self.plan.encode(made, frames.shape, frames.stride(), steps), has_time)
        given = x if isinstance(x, list) else [x]
        _require(given[0].has_time or steps is not None)
        digits = [self._cut(digit, 1 if repeats else steps) for digit in given]
        given_steps = digits[0].shape[0]
        added = None if shortcut is None else self._cut(shortcut, given_steps)
        if layer.shape is None:
            return Planned(self.plan.fire(made, *digits, added, steps if repeats else given_steps))
        if layer.layer.source == "levels":
            return Planned(self.plan.multiply(made, *digits, layer.layer.levels, added))
        return Planned(self.plan.convolve(made, digits, added))

    def fire(self, x: Planned, start: None, neuron: Neuron, *unused: Any, **stream: Any) -> Any:
        return [Planned(self.plan.fire_floats(neuron.constants().rule, self._steps(x))), None]

    def pointwise(self, name: str, x: Planned, other: Any) -> Planned:
        second = (self._maps(other), 0) if isinstance(other, Planned) else (None, other)
        return Planned(self.plan.pointwise(name, self._maps(x), *second), x.has_time)

    def pack(self, x: Planned) -> Planned:
        return self.digits(x, 1)[0]

    def unpack(self, spikes: Planned, dtype: torch.dtype) -> Planned:
        return Planned(self.plan.unpack(self._steps(spikes)))

    def select_step(self, x: Planned, step: int) -> Planned:
        return Planned(self.plan.select_step(self._steps(x), step))

    def stack_steps(self, parts: Sequence[Planned]) -> Planned:
        return Planned(self.plan.stack_steps([self._steps(part) for part in parts]))

    def denoise(self, spikes: Planned) -> Planned:
        return Planned(self.plan.denoise(self._steps(spikes)))

    def split(self, spikes: Planned, sizes: Sequence[int]) -> list[Planned]:
        return [Planned(part) for part in self.plan.split(self._steps(spikes), sizes)]

    def join(self, parts: Sequence[Planned]) -> Planned:
        return Planned(self.plan.join([self._steps(part) for part in parts]))

    def upsample(self, spikes: Planned, factor: int) -> Planned:
        return Planned(self.plan.upsample(self._steps(spikes), factor))

    def max_pool(self, x: Planned, size: int, stride: int, padding: int) -> Planned:
        return Planned(self.plan.max_pool(self._steps(x), size, stride, padding))

    def digits(self, x: Planned, most: int) -> list[Planned]:
        return [Planned(digit) for digit in self.plan.digits(self._steps(x), most)]

    def sum(self, x: Planned, dim: Any = None, keepdim: bool = False) -> Planned:
        _require(dim == 0)
        return Planned(self.plan.sum_steps(self._steps(x)), has_time=keepdim)

    def cat(self, parts: Sequence[Planned], dim: int = 0) -> Planned:
        has_time = parts[0].has_time
        _require(dim in (-3, 1 + has_time) and all(part.has_time == has_time for part in parts))
        return Planned(self.plan.join([self._maps(part) for part in parts]), has_time=has_time)

    def contiguous(self, x: Planned) -> Planned:
        result = Planned(self._maps(x), x.has_time)
        result.is_contiguous = True
        return result

    def regroup(self, x: Planned, axis: int, shape: Sequence[int], new_axis: int) -> Planned:
        _require(axis == 1 + x.has_time and new_axis == len(shape) - 3)
        maps = self.plan.regroup(self._maps(x), (1, *shape) if len(shape) == 4 else shape)
        _require(len(shape) == 5 or not maps.is_packed)
        return Planned(maps, has_time=len(shape) == 5)
