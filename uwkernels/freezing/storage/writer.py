"""From a frozen model to plain data, which `reader.from_data` reads."""

import math
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.program.layer import Layer, Neuron, Slot
from uwkernels.freezing.program.steps import Step, Value, identity_of
from uwkernels.freezing.program.trees import children_of
from uwkernels.freezing.report import why_not_fused
from uwkernels.freezing.runtime.operations import IN_PYTHON
from uwkernels.freezing.variant import PRECISIONS

VERSION = 2


def to_data(frozen: Frozen) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A program that JSON can hold, and the CPU tensors that it names."""
    program = frozen.program
    if program is None:
        raise ValueError(f"the model cannot be stored, since it {frozen.report()[0].why}")
    decisions = _decisions_on_values(program.steps)
    writer = _Writer(PRECISIONS[frozen.precision])
    inputs = [writer.encoded(part, defines=True) for part in program.inputs[:2]]
    steps = []
    for step in program.steps:
        if step.op in IN_PYTHON or step in decisions:
            reason = why_not_fused(step) or "branches on the values in a tensor"
            raise ValueError(f"{step.scope or 'the model'} cannot be stored, since it {reason}")
        try:
            steps.append(writer.step(step))
        except ValueError as error:
            raise ValueError(f"{step.name} in {step.scope} cannot be stored: {error}") from None
    data = {
        "version": VERSION,
        "inputs": inputs,
        "steps": steps,
        "outputs": writer.encoded(program.outputs),
        "example": program.example,
        "stream_obstacle": program.stream_obstacle,
        "needs_source_to_stream": program.needs_source_to_stream,
    }
    return data, writer.tensors


def _decisions_on_values(steps: list[Step]) -> list[Step]:
    """A file would hold only the side of such a test that the example took."""
    numbers: set[Value] = set()
    for step in steps:
        if step.op == "number" or (
            step.op.startswith("math.") and not numbers.isdisjoint(step.operands)
        ):
            numbers.update(step.results)
    return [step for step in steps if step.op == "expect" and not numbers.isdisjoint(step.operands)]


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


class _Writer:
    def __init__(self, dtype: torch.dtype) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._dtype = dtype
        self._numbers: dict[Value, int] = {}  # in the order of their making
        self._names: dict[Any, str] = {}

    def step(self, step: Step) -> dict[str, Any]:
        data = {"op": step.op, "args": self.encoded(list(step.args))}
        data["kwargs"] = {key: self.encoded(x) for key, x in step.kwargs.items()}
        return data | {"result": self.encoded(step.result, defines=True), "scope": step.scope}

    def encoded(self, x: Any, defines: bool = False) -> Any:
        """Whatever JSON has no form for is an object whose one key says what it is."""
        if x is None or type(x) in (bool, int, str):
            return x
        if isinstance(x, float):
            return float(x) if math.isfinite(x) else {"float": str(x)}
        if isinstance(x, Value) and defines:
            self._numbers[x] = len(self._numbers)
            return {"new": [x.ndim, x.dtype and _name(x.dtype)]}
        if isinstance(x, Value):
            return {"value": self._numbers[x]}
        if isinstance(x, Tensor):
            return {"tensor": self._stored(x, x.dtype)}
        if isinstance(x, torch.dtype | torch.memory_format | torch.layout):
            return {"torch": _name(x)}
        if isinstance(x, torch.device) or x is ...:
            return {"device" if x is not ... else "ellipsis": None}
        if isinstance(x, Layer):
            return {"layer": self._layer(x)}
        if isinstance(x, Neuron | Slot):
            return {type(x).__name__.lower(): self._fields(x)}
        children = children_of(x)
        if children is None:
            raise ValueError(f"a file cannot hold a {type(x).__name__}")
        items = [self.encoded(child, defines) for child in children.values()]
        if isinstance(x, dict):
            return {
                "dict": [
                    [self.encoded(key), item] for key, item in zip(children, items, strict=True)
                ]
            }
        if hasattr(x, "_fields"):
            return {"named": dict(zip(x._fields, items, strict=True))}
        if isinstance(x, list | tuple | slice):
            return (
                items
                if isinstance(x, list)
                else {"slice" if isinstance(x, slice) else "tuple": items}
            )
        return {"record": dict(zip(children, items, strict=True))}

    def _fields(self, record: Any, *left_out: str) -> dict[str, Any]:
        names = (field.name for field in fields(record) if field.name not in left_out)
        return {name: self.encoded(getattr(record, name)) for name in names}

    def _layer(self, layer: Layer) -> dict[str, Any]:
        data = self._fields(layer, "weight", "geometry") | {"weight": None, "form": None}
        if layer.weight is not None and layer.geometry is not None:
            dtype = self._dtype if layer.weight.dtype == torch.float32 else layer.weight.dtype
            data["weight"] = {"tensor": self._stored(layer.weight, dtype)}
            data["form"] = [list(x) if isinstance(x, tuple) else x for x in layer.geometry.options]
        return data

    def _stored(self, x: Tensor, dtype: torch.dtype) -> str:
        key = identity_of(x), dtype
        if key not in self._names:
            name = self._names[key] = str(len(self._names))
            self.tensors[name] = x.detach().to(
                "cpu", dtype, copy=True, memory_format=torch.contiguous_format
            )
        return self._names[key]
