"""A frozen model from plain data: a list of steps, and the tensors that they name.

Nothing in the data is evaluated, imported or turned into source: a step can only choose an entry
of `OPERATIONS`. `writer.to_data` makes such data.
"""

import reprlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.storage.operations import OPERATIONS, Place
from uwkernels.ops import PackedSpikes

VERSION = 1
MAX_STEPS = 10_000
# A step's result may hold this many times the input's elements, or else this many in all.
MAX_GROWTH, ALWAYS_ALLOWED = 1024, 2**24


def check_step(op: Any, inputs: Any, attributes: dict[str, Any]) -> None:
    if not isinstance(op, str) or op not in OPERATIONS:
        raise ValueError(f"unknown operation {reprlib.repr(op)}")
    counts, checks, _ = OPERATIONS[op]
    if len(inputs) not in counts:
        raise ValueError(f"{op} cannot take {len(inputs)} inputs")
    if attributes.keys() != checks.keys():
        raise ValueError(f"{op} takes {list(checks)}, got {reprlib.repr(list(attributes))}")
    for name, value in attributes.items():
        if not checks[name](value):
            tensor = isinstance(value, Tensor)
            got = f"{value.dtype} {list(value.shape)}" if tensor else reprlib.repr(value)
            raise ValueError(f"{op} cannot take {got} as its {name}")


class _Program(nn.Module):
    """Runs steps in order. Value 0 is the input, and step i gives value i + 1."""

    def __init__(self, steps: list[nn.Module], inputs: list[list[int]], output: Any) -> None:
        super().__init__()
        self.steps, self.inputs, self.output = nn.ModuleList(steps), inputs, output
        last_use = {index + 1: index for index in range(len(steps))}
        last_use |= {value: index for index, values in enumerate(inputs) for value in values}
        self.spent: list[list[int]] = [[] for _ in steps]
        for value in last_use.keys() - set(_listed(output)):
            self.spent[last_use[value]].append(value)

    def forward(self, x: Tensor) -> Any:
        values: list[Any] = [x]
        limit = max(MAX_GROWTH * x.numel(), ALWAYS_ALLOWED)
        for step, inputs, spent in zip(self.steps, self.inputs, self.spent, strict=True):
            result = step(*(values[i] for i in inputs))
            data = result.words if isinstance(result, PackedSpikes) else result
            if isinstance(data, Tensor) and data.numel() > limit:
                raise ValueError(f"step {len(values) - 1} makes an implausibly large tensor")
            values.append(result)
            for value in spent:
                values[value] = None
        output = self.output
        return [values[i] for i in output] if isinstance(output, list) else values[output]


def _listed(output: Any) -> list[Any]:
    return output if isinstance(output, list) else [output]


def _check_values(indices: Any, known: int) -> None:
    if not isinstance(indices, list) or not all(type(i) is int and 0 <= i < known for i in indices):
        raise ValueError(f"expected a list of earlier values, got {reprlib.repr(indices)}")


def _take(name: str, tensors: dict[str, Tensor], place: Place) -> Tensor:
    """Each tensor serves once, so that a small file cannot fill the memory with copies."""
    if name not in tensors:
        raise ValueError(f"no tensor {reprlib.repr(name)}")
    tensor = tensors.pop(name)
    if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16, torch.int8):
        raise ValueError(f"tensor {reprlib.repr(name)} has the dtype {tensor.dtype}")
    if not tensor.numel() or not tensor.isfinite().all():
        raise ValueError(f"tensor {reprlib.repr(name)} is empty or not finite")
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.to(place.device, dtype, copy=True, memory_format=torch.contiguous_format)


def _build(step: Any, known: int, tensors: dict[str, Tensor], place: Place) -> nn.Module:
    fields = {"op", "inputs", "attributes"}
    if not isinstance(step, dict) or step.keys() != fields or type(step["attributes"]) is not dict:
        raise ValueError("expected an op, its inputs and its attributes")
    _check_values(step["inputs"], known)
    attributes = {
        name: _take(value, tensors, place) if isinstance(value, str) else value
        for name, value in step["attributes"].items()
    }
    check_step(step["op"], step["inputs"], attributes)
    return OPERATIONS[step["op"]].build(place, **attributes)


def from_data(
    graph: Any, tensors: Mapping[str, Tensor], example: Tensor, dtype: torch.dtype = torch.float32
) -> nn.Module:
    """The frozen model, on `example`'s device and computing in `dtype`.

    It runs once on `example`, which may be small. Whatever is wrong with the data is a ValueError.
    """
    version = graph.get("version") if isinstance(graph, dict) else None
    if version != VERSION:
        raise ValueError(f"graph version {reprlib.repr(version)}, but this release reads {VERSION}")
    steps, output = graph.get("steps"), graph.get("output")
    if not isinstance(steps, list) or len(steps) > MAX_STEPS:
        raise ValueError(f"expected a list of at most {MAX_STEPS} steps")
    _check_values(_listed(output), len(steps) + 1)

    place, unused, modules = Place(example.device, dtype), dict(tensors), []
    with torch.inference_mode(False), torch.no_grad():
        for index, step in enumerate(steps):
            try:
                modules.append(_build(step, index + 1, unused, place))
            except ValueError as error:
                raise ValueError(f"step {index}: {error}") from None
        program: Any = _Program(modules, [step["inputs"] for step in steps], output)
        frozen = Frozen(program, dtype).eval()
        try:
            frozen(example.clone())
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"the steps do not fit together: {cause}") from error
        frozen.choose_replay(example)
    return frozen
