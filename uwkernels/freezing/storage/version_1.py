"""The graphs in portable files of format 1, rewritten as today's programs.

There, value 0 is the image and step i gives value i + 1. A step has an `op`, its `inputs`, and
`attributes`, of which a string names a tensor.
"""

import reprlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor

# The operations that took their inputs and then, by these names, their attributes.
_SAME_ARGUMENTS = {
    **{name: f"torch.{name}" for name in ("add", "sigmoid", "exp", "softmax", "sum", "mean")},
    **{name: f"torch.{name}" for name in ("chunk", "permute", "transpose", "movedim", "flatten")},
    **{name: f"F.{name}" for name in ("linear", "batch_norm", "group_norm", "max_pool2d")},
    **{name: f"F.{name}" for name in ("relu", "silu", "gelu")},
    **{name: f"ops.{name}" for name in ("spike_denoise", "split_channels", "upsample_spikes")},
    "unflatten": "torch.unflatten",
    "unsqueeze": "torch.unsqueeze",
    "step_max_pool2d": "max_pool",
    "filter2d": "F.conv2d",
    "upsample_nearest": "F.interpolate",
    "attention": "F.scaled_dot_product_attention",
    "add_in_place": "Tensor.add_",
    "multiply": "torch.mul",
    "scale": "torch.mul",
}
_SOURCES = {"fire": "none", "encode": "floats", "conv2d": "floats", "spike_conv2d": "spikes"}
_NEW = {"new": [4, "float32"]}  # only the input's rank and type matter


def migrate(graph: dict[str, Any], tensors: Mapping[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    migration = _Migration(tensors)
    for index, step in enumerate(graph["steps"]):
        try:
            migration.take(step, f"step {index}")
        except ValueError as error:
            raise ValueError(f"step {index}: {error}") from None
    output = graph["output"]
    outputs = (
        migration.values(output) if isinstance(output, list) else migration.values([output])[0]
    )
    inputs = [{"tuple": [_NEW]}, {"dict": []}]
    facts = {"example": "images", "stream_obstacle": "", "needs_source_to_stream": False}
    return {
        "inputs": inputs,
        "steps": migration.steps,
        "outputs": outputs,
        **facts,
    }, migration.tensors


class _Migration:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = {
            name: x.float() if x.is_floating_point() else x for name, x in tensors.items()
        }
        self.steps: list[dict[str, Any]] = []
        self._values: list[Any] = [{"value": 0}]  # what each old value is now
        self._count, self._scope = 1, ""

    def values(self, numbers: list[Any]) -> list[Any]:
        if not all(type(number) is int and 0 <= number < len(self._values) for number in numbers):
            raise ValueError(f"expected a list of earlier values, got {reprlib.repr(numbers)}")
        return [self._values[number] for number in numbers]

    def take(self, step: dict[str, Any], scope: str) -> None:
        self._scope = scope
        given = {
            key: {"tensor": x} if isinstance(x, str) else x for key, x in step["attributes"].items()
        }
        self._values.append(self._rewritten(step["op"], self.values(step["inputs"]), given))

    def _rewritten(self, op: Any, inputs: list[Any], given: dict[str, Any]) -> Any:
        if op in _SOURCES:
            return self._layer(op, inputs, given)
        if op in _SAME_ARGUMENTS:
            count = {"chunk": given.get("chunks"), "split_channels": len(given.get("sizes", ()))}
            return self._call(_SAME_ARGUMENTS[op], inputs, given, count.get(op))
        if op == "wavelet_conv2d":
            levels = {name: self._parts(given[name]) for name in ("weights", "scales")}
            return self._call("ops.wavelet_conv2d", inputs, given | levels)
        if op == "reshape_as":  # which these files use only for images
            sizes = [self._call("size", [inputs[1], axis]) for axis in range(4)]
            return self._call("torch.reshape", [inputs[0], sizes])
        if op in ("constant", "item", "type_as"):  # autocast now does what that cast did
            return (
                given["value"]
                if op == "constant"
                else inputs[0][given["index"]]
                if op == "item"
                else inputs[0]
            )
        calls = {
            "concat": ("torch.cat", [inputs], given),
            "concat_channels": ("ops.concat_channels", [inputs], {}),
            "unpack_spikes": ("ops.unpack_spikes", [*inputs, {"torch": "float32"}], {}),
            "pad_replicate": ("F.pad", inputs, given | {"mode": "replicate"}),
            "channels_last": (
                "Tensor.contiguous",
                inputs,
                {"memory_format": {"torch": "channels_last"}},
            ),
        }
        if op not in calls:
            raise ValueError(f"unknown operation {reprlib.repr(op)}")
        return self._call(*calls[op])

    def _layer(self, op: str, inputs: list[Any], given: dict[str, Any]) -> Any:
        shift = given.get("shift")
        if given.get("bias") is not None:
            (shift,) = self._parts(given["bias"], as_rows=True)
        neuron, repeat = given.get("neuron"), given.get("repeat")
        layer = {
            "source": _SOURCES[op],
            "weight": given.get("weight"),
            "form": [given.get(name) for name in ("stride", "padding", "dilation", "groups")],
            "scale": given.get("scale"),
            "shift": shift,
            "silu": given.get("silu", False),
            "neuron": neuron and {"neuron": neuron},
            "repeats": repeat is not None,
            "slot": {"slot": {"name": self._scope}},
        }
        x, shortcut = [*inputs, None][:2]
        return self._call("layer", [{"layer": layer}, x, shortcut, None, repeat])

    def _parts(self, stored: dict[str, str], as_rows: bool = False) -> list[Any]:
        """A tensor's slices along its first dimension; or it alone, as a table of one row."""
        tensor = self.tensors[stored["tensor"]]
        parts = [tensor[None]] if as_rows else tensor.unbind()
        named = {f"{stored['tensor']}/{index}": part for index, part in enumerate(parts)}
        self.tensors |= named
        return [{"tensor": name} for name in named]

    def _call(self, op: str, args: list[Any], kwargs: Any = None, count: int | None = None) -> Any:
        result = _NEW if count is None else [_NEW] * min(count, 64)
        self.steps.append(
            {"op": op, "args": args, "kwargs": kwargs or {}, "result": result, "scope": self._scope}
        )
        new = [
            {"value": self._count + offset} for offset in range(1 if count is None else len(result))
        ]
        self._count += len(new)
        return new[0] if count is None else new
