"""A frozen model from plain data, which `writer.to_data` makes.

Nothing in the data is evaluated, imported or turned into source: a step can only choose one of the
listed functions, and those check their own arguments. A layer's parts are checked here.
"""

import collections
import math
import reprlib
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, get_args

import torch
from torch import Tensor

from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.program.functions import FUNCTIONS
from uwkernels.freezing.program.layer import MOST_LEVELS, Layer, Neuron, Slot, Source
from uwkernels.freezing.program.steps import Call, Program, Step, Value
from uwkernels.freezing.runtime.operations import OPERATIONS
from uwkernels.freezing.storage.version_1 import migrate
from uwkernels.freezing.storage.writer import VERSION
from uwkernels.freezing.variant import PRECISIONS, Variant
from uwkernels.ops.spike_conv.checks import make_geometry

MAX_STEPS = 1_000_000
MAX_RANK, MAX_DIGITS = 64, 8
_CONSTANTS = {
    str(x).removeprefix("torch."): x
    for x in vars(torch).values()
    if type(x) in (torch.dtype, torch.memory_format) or x is torch.strided
}
_MALFORMED = (AttributeError, IndexError, KeyError, TypeError, OverflowError, RuntimeError)


def from_data(
    data: Any, tensors: Mapping[str, Tensor], device: torch.device, precision: Any
) -> Frozen:
    """Whatever is wrong with the data is a `ValueError`."""
    version = data.get("version") if isinstance(data, dict) else None
    if version not in (1, VERSION):
        raise ValueError(
            f"program version {reprlib.repr(version)}, but this release reads up to {VERSION}"
        )
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f"unknown precision {reprlib.repr(precision)}")
    if not isinstance(data.get("steps"), list) or len(data["steps"]) > MAX_STEPS:
        raise ValueError(f"expected a list of at most {MAX_STEPS} steps")
    try:
        with torch.inference_mode(False), torch.no_grad():
            data, tensors = migrate(data, tensors) if version == 1 else (data, tensors)
            program = _Reader(tensors, device).program(data)
            return Frozen(Variant(program, precision, None), precision, None)
    except _MALFORMED as error:
        raise ValueError(f"its steps are malformed ({_first_line(error)})") from error


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


class _Reader:
    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self._tensors, self._device = tensors, device
        self._values: list[Value] = []
        # A layer's tensors are apart from the others, which a step could write into.
        self._loaded: dict[tuple[str, bool], Tensor] = {}

    def program(self, data: dict[str, Any]) -> Program:
        args, kwargs = (self._decoded(part, "defines") for part in data["inputs"])
        steps = []
        for index, step in enumerate(data["steps"]):
            try:
                steps.append(self._step(step))
            except (ValueError, *_MALFORMED) as error:
                cause = error if isinstance(error, ValueError) else _first_line(error)
                raise ValueError(f"step {index}: {cause}") from error
        facts = (
            str(data["example"]),
            str(data["stream_obstacle"]),
            bool(data["needs_source_to_stream"]),
        )
        return Program(
            Call(tuple(args), dict(kwargs)),
            steps,
            self._decoded(data["outputs"]),
            self._device,
            *facts,
        )

    def _step(self, data: dict[str, Any]) -> Step:
        op = data["op"]
        if not isinstance(op, str) or not (op == "layer" or op in OPERATIONS or op in FUNCTIONS):
            raise ValueError(f"unknown operation {reprlib.repr(op)}")
        args = tuple(self._decoded(x) for x in data["args"])
        kwargs = {key: self._decoded(x) for key, x in data["kwargs"].items()}
        if op == "layer" and not (len(args) == 5 and isinstance(args[0], Layer) and not kwargs):
            raise ValueError("expected a layer and its four inputs")
        result = self._decoded(data["result"], "defines")
        if not all(
            x is None or isinstance(x, Value)
            for x in (result if isinstance(result, list) else [result])
        ):
            raise ValueError("expected its result to be new values")
        return Step(op, args, kwargs, result, str(data["scope"]))

    def _decoded(self, data: Any, role: str = "") -> Any:
        """`role` is "defines" where new values may stand, and "layer" among a layer's parts."""
        if isinstance(data, list):
            return [self._decoded(item, role) for item in data]
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        if kind == "new" and role == "defines" and 0 <= content[0] <= MAX_RANK:
            self._values.append(Value((0,) * content[0], content[1] and _CONSTANTS[content[1]]))
            return self._values[-1]
        if kind == "value" and not role:
            if type(content) is not int or not 0 <= content < len(self._values):
                raise ValueError(f"expected one of the earlier values, got {reprlib.repr(content)}")
            return self._values[content]
        if kind == "tensor" and role != "defines":
            return self._tensor(content, role == "layer")
        if kind in ("tuple", "slice"):
            items = self._decoded(list(content), role)
            return tuple(items) if kind == "tuple" else slice(*items)
        if kind == "dict":
            return dict(self._decoded(list(content), role))
        if kind in ("named", "record", "neuron", "slot", "layer"):
            role = "layer" if kind in ("neuron", "slot", "layer") else role
            return _RECORDS[kind](**{name: self._decoded(x, role) for name, x in content.items()})
        if kind in ("float", "torch"):
            return float(content) if kind == "float" else _CONSTANTS[content]
        if kind in ("device", "ellipsis"):
            return self._device if kind == "device" else ...
        raise ValueError(f"{reprlib.repr(kind)} cannot stand here")

    def _tensor(self, name: str, of_a_layer: bool) -> Tensor:
        if name not in self._tensors:
            raise ValueError(f"no tensor {reprlib.repr(name)}")
        if (name, of_a_layer) not in self._loaded:
            tensor = self._tensors[name]
            if of_a_layer and tensor.dtype in (torch.float16, torch.bfloat16):
                tensor = tensor.float()  # the precision that it is loaded in decides
            if of_a_layer and tensor.dtype not in (torch.float32, torch.int8):
                raise ValueError(f"tensor {reprlib.repr(name)} has the dtype {tensor.dtype}")
            if of_a_layer and not (tensor.numel() and tensor.isfinite().all()):
                raise ValueError(f"tensor {reprlib.repr(name)} is empty or not finite")
            self._loaded[name, of_a_layer] = tensor.to(self._device, copy=True)
        return self._loaded[name, of_a_layer]


def _is_number(x: Any) -> bool:
    return type(x) in (int, float, bool) and not math.isnan(x)


def _neuron(**parts: Any) -> Neuron:
    neuron = Neuron(**parts)
    numbers = [
        x
        for name, x in parts.items()
        if not (name in ("threshold", "leaks") and isinstance(x, Tensor | None))
    ]
    is_known = neuron.threshold is not None and neuron.reset_time in (0, 1, 2)
    if not (is_known and all(map(_is_number, numbers))):
        raise ValueError("expected a neuron's constants to be numbers")
    return neuron


def _layer(weight: Any, form: Any, **parts: Any) -> Layer:
    geometry = (
        None if weight is None else make_geometry(torch.empty(weight.shape, device="meta"), *form)
    )
    layer = Layer(weight=weight, geometry=geometry, **parts)
    if (expected := _fault_of(layer)) is not None:
        raise ValueError(f"expected a layer with {expected}")
    return layer


def _fault_of(layer: Layer) -> str | None:
    """What the layer should have, and has not."""
    weight, slot = layer.weight, layer.slot
    tables = [table for table in (layer.scale, layer.shift) if table is not None]
    if layer.source not in get_args(Source):
        return "a known source"
    if (layer.source == "none") != (weight is None) or (weight is not None and weight.ndim != 4):
        return "a weight of four dimensions if there is a source"
    if layer.scale is not None and (layer.shift is None or layer.shift.shape != layer.scale.shape):
        return "a scale and a shift of one shape"
    for table in tables:
        has_channels = table.ndim == 2 and (weight is None or table.shape[1] == len(weight))
        if not (has_channels and table.is_floating_point()):
            return "tables with a float for each channel"
    is_int8 = weight is not None and weight.dtype == torch.int8
    if is_int8 and (layer.scale is None or layer.source == "floats"):
        return "int8 weights only for spikes, and with a scale"
    if type(layer.digits) is not int or not 1 <= layer.digits <= MAX_DIGITS:
        return "a few digits"
    if type(layer.levels) is not int or not 1 <= layer.levels <= MOST_LEVELS:
        return f"at most {MOST_LEVELS} levels"
    needs_a_neuron = layer.neuron is not None or layer.repeats or layer.gives_potentials
    if needs_a_neuron and not (isinstance(layer.neuron, Neuron) and layer.neuron.is_ordinary):
        return "a neuron, of the ordinary kind"
    if slot is not None and not (isinstance(slot, Slot) and isinstance(slot.name, str)):
        return "a named slot"
    return None


def _named(**items: Any) -> Any:
    return collections.namedtuple("Result", list(items))(**items)  # which checks the names


_RECORDS: dict[str, Any] = {
    "named": _named,
    "record": SimpleNamespace,
    "neuron": _neuron,
    "slot": Slot,
    "layer": _layer,
}
