"""Keeping spikes packed from the neuron that fires them to the last step that can read bits."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.passes.ranges import SPIKES, Ranges
from uwkernels.freezing.program.steps import Program, Step, Value
from uwkernels.freezing.program.trees import map_leaves
from uwkernels.freezing.program.views import keeps_elements

# Given only bits, these give bits.
_KEEP_THE_FORM = (
    *("identity", "max_pool", "ops.spike_denoise", "ops.concat_channels", "ops.split_channels"),
    *("ops.upsample_spikes", "ops.pack_spikes", "select_step", "stack_steps"),
)
_GIVE_BITS = ("add_spikes", "binary_digits", "ops.pack_spikes")
# These run code that we do not know, which gets its tensors as the model laid them out.
_NEED_THE_LAYOUT = ("python", "module", "hook")


def pack_spikes(program: Program) -> Program:
    packer = _Packer()
    for step in program.steps:
        packer.take(step)
    outputs = map_leaves(packer.as_the_model_has_it, program.outputs)
    return replace(program, steps=packer.steps, outputs=outputs)


class _Packer:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._floats: set[Value] = set()  # values that the model has packed, and we do not
        self._bits: set[Value] = set()  # and the other way round
        self._ranges = Ranges()
        self._converted: dict[Value, Value] = {}

    def take(self, step: Step) -> None:
        self._ranges.note(step)
        given = [self._is_packed(x) for x in step.operands]
        gives_bits = step.op in _GIVE_BITS
        if step.op == "layer":
            layer, x, *others = step.args
            x = self._as_bits(x) if layer.source == "spikes" else x
            x = self._as_floats(x) if layer.source in ("levels", "floats", "none") else x
            step = replace(step, args=(layer, x, *map(self._as_floats, others)))
            if layer.neuron is not None:
                self._bits.add(step.results[0])
            self.steps.append(step)
            return
        if step.op == "add_spikes":
            step = step.with_arguments(self._as_bits)
        elif given and all(given) and _can_read_bits(step):
            step = (
                replace(step, op="identity", args=step.args[:1], kwargs={})
                if _hands_on(step)
                else step
            )
            gives_bits = True
        elif step.op in (*_KEEP_THE_FORM, "regroup", "binary_digits"):
            step = step.with_arguments(self._as_floats)
        elif step.op in _NEED_THE_LAYOUT or (
            step.name == "view" and not step.writes and step.results[0].dtype != step.args[0].dtype
        ):
            step = step.with_arguments(self.as_the_model_has_it)
        elif step.op != "ops.spike_conv2d" or given[:1] != [True] or any(given[1:]):
            step = step.with_arguments(self._in_the_models_form)
        for value in step.results:
            if gives_bits:
                self._bits.add(value)
            elif step.op in (*_KEEP_THE_FORM, "regroup"):
                self._floats.add(value)
        self.steps.append(step)

    def as_the_model_has_it(self, x: Any) -> Any:
        """In its form and its layout."""
        if not isinstance(x, Value | Tensor):
            return x
        if isinstance(x, Tensor):  # which its receiver may change
            return self._add("Tensor.clone", x, dtype=x.dtype)
        form = self._in_the_models_form(x)
        is_plain = x.dtype is not None and x.order == tuple(range(x.ndim)) and x.ndim > 1
        return self._add("Tensor.contiguous", form, dtype=x.dtype) if is_plain else form

    def _is_packed(self, x: Value) -> bool:
        return x in self._bits or (x.is_packed and x not in self._floats)

    def _in_the_models_form(self, x: Any) -> Any:
        return self._as_bits(x) if isinstance(x, Value) and x.is_packed else self._as_floats(x)

    def _as_floats(self, x: Any) -> Any:
        if not (isinstance(x, Value) and self._is_packed(x)):
            return x
        if x not in self._converted:
            self._converted[x] = self._add(
                "ops.unpack_spikes", x, x.dtype or torch.float32, dtype=x.dtype or torch.float32
            )
        return self._converted[x]

    def _as_bits(self, x: Any) -> Any:
        if not isinstance(x, Value) or self._is_packed(x):
            return x
        op = "pack_known_spikes" if self._ranges.of(x) == SPIKES else "ops.pack_spikes"
        if x.memory is not None or x not in self._converted:  # a write may have come between
            self._converted[x] = self._add(op, x, dtype=None)
        return self._converted[x]

    def _add(self, op: str, x: Any, *options: Any, dtype: Any) -> Value:
        result = Value(tuple(x.shape), dtype)
        self.steps.append(Step(op, (x, *options), result=result))
        return result


def _hands_on(step: Step) -> bool:
    return keeps_elements(step) and step.results[0].shape == step.argument(0, "input").shape


def _can_read_bits(step: Step) -> bool:
    if step.op == "regroup":
        return step.args[0].ndim == len(step.args[2]) == 5 and step.args[1] == step.args[3] == 2
    if step.op == "pointwise":
        return step.args[0] == "mul" and isinstance(step.args[2], Value)
    return step.op in _KEEP_THE_FORM or (
        _hands_on(step) and not step.writes and step.name != "ops.unpack_spikes"
    )
