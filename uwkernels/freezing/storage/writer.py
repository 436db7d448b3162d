"""From a frozen model to plain data, which `reader.from_data` reads."""

import operator
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from uwkernels import ops
from uwkernels.freezing.dense import DenseConv, own_silu
from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.layers import Encoder, FusedConv, PackedNeuron, SeparableMaxPool
from uwkernels.freezing.storage.operations import NEURON, OPERATIONS
from uwkernels.freezing.storage.reader import VERSION, check_step
from uwkernels.freezing.tracing import layer
from uwkernels.nn import SpikeDenoiser, WTConv2d
from uwkernels.ops.neuron.rule import Rule

# A function, or a method's name, and the operation that takes the same arguments.
_SAME_NAME = ("sigmoid", "exp", "softmax", "sum", "mean", "chunk", "permute", "transpose")
_SHAPES = ("movedim", "flatten", "unflatten", "unsqueeze", "reshape_as")
_TARGETS: dict[Any, str] = {
    **{name: name for name in (*_SAME_NAME, *_SHAPES)},
    **{getattr(torch, name): name for name in _SAME_NAME},
    operator.add: "add",
    operator.mul: "multiply",
    operator.getitem: "item",
    "add_": "add_in_place",
    "contiguous": "channels_last",
    torch.cat: "concat",
    "to": "type_as",
    F.conv2d: "filter2d",
    F.pad: "pad_replicate",
    F.relu: "relu",
    F.silu: "silu",
    F.gelu: "gelu",
    F.max_pool2d: "max_pool2d",
    F.interpolate: "upsample_nearest",
    F.scaled_dot_product_attention: "attention",
    ops.concat_channels: "concat_channels",
    ops.split_channels: "split_channels",
    ops.spike_denoise: "spike_denoise",
    ops.upsample_spikes: "upsample_spikes",
}
_DEFAULTS = {"alpha": 1, "inplace": False, "keepdim": False, "start_dim": 0, "end_dim": -1}
# Arguments that a stored operation does not take, with the only value that it can stand for.
_IMPLIED = {
    "dilation": 1,
    "ceil_mode": False,
    "return_indices": False,
    "size": None,
    "mode": "nearest",
    "align_corners": None,
    "recompute_scale_factor": None,
    "antialias": False,
    "memory_format": torch.channels_last,
}


@dataclass(frozen=True)
class _Value:
    index: int  # 0 is the input, and step i gives i + 1


def to_data(
    frozen: nn.Module, skip: Container[str] = ()
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A graph that JSON can hold, and the CPU tensors that it names.

    `skip` names modules that only check their input and return it. A model with anything that
    `OPERATIONS` lacks is a ValueError.
    """
    if not isinstance(frozen, Frozen) or not isinstance(frozen.graph, fx.GraphModule):
        raise TypeError(f"to_data: expected what freeze returns, got {type(frozen).__name__}")
    steps: list[dict[str, Any]] = []
    result = _Writer(frozen.graph, steps, skip).run(_Value(0))
    values = result if isinstance(result, list | tuple) else [result]
    if not all(isinstance(value, _Value) for value in values):
        raise ValueError("only a model that returns a tensor or a list of them can be stored")
    output = [value.index for value in values] if values is result else result.index

    tensors = {}
    for index, step in enumerate(steps):
        for name, value in step["attributes"].items():
            if isinstance(value, Tensor):
                key = f"{index}.{name}"
                tensors[key] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
                step["attributes"][name] = key
    return {"version": VERSION, "steps": steps, "output": output}, tensors


class _Writer(fx.Interpreter):
    """Runs a graph on `_Value`s, and notes each operation."""

    def __init__(self, graph: fx.GraphModule, steps: list[Any], skip: Container[str] = ()) -> None:
        super().__init__(graph)
        self.steps, self.skip = steps, skip
        self.extra_traceback = False
        self.absorbed: set[fx.Node] = set()

    def run_node(self, node: Any) -> Any:
        self.node = node
        if node in self.absorbed:
            return self.env[node.args[0]]
        try:
            return super().run_node(node)
        except (AttributeError, KeyError, TypeError, RuntimeError, ValueError) as error:
            name = getattr(node.target, "__name__", str(node.target).removeprefix("0."))
            raise ValueError(f"{name} cannot be stored: {error}") from error

    def emit(self, op: str, inputs: Any, /, **attributes: Any) -> _Value:
        plain = {
            key: list(x) if isinstance(x, tuple | list) else x for key, x in attributes.items()
        }
        indices = [value.index for value in inputs]
        check_step(op, indices, plain)
        self.steps.append({"op": op, "inputs": indices, "attributes": plain})
        return _Value(len(self.steps))

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> _Value:
        return self.emit("constant", [], value=self.fetch_attr(target))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is ops.unpack_spikes:  # into the precision that the graph is loaded in
            return self.emit("unpack_spikes", args[:1])
        if target is getattr and args[1] == "dtype":  # only `to` can use it
            return args[0]
        if target not in _TARGETS:
            raise ValueError("it is not among the stored operations")
        op, (first, *rest) = _TARGETS[target], args
        if op == "item" and not isinstance(first, _Value):
            return first[rest[0]]
        if op == "item" and isinstance(rest[0], tuple):
            return self._new_axes(first, rest[0])
        if op == "multiply" and not isinstance(rest[0], _Value):
            op = "scale"
        if op == "permute" and len(rest) > 1:
            rest = [rest]
        if op == "pad_replicate" and kwargs == {"mode": "replicate", "value": None}:
            kwargs = {}
        if op == "channels_last" and not kwargs:
            return first  # layouts change no result

        inputs = list(first) if isinstance(first, list | tuple) else [first]
        while rest and isinstance(rest[0], _Value):
            inputs.append(rest.pop(0))
        names = list(OPERATIONS[op].attributes)
        given = dict(zip(names[: len(rest)], rest, strict=True))
        given |= {key: x for key, x in kwargs.items() if (key, x) not in _IMPLIED.items()}
        given = {name: _DEFAULTS[name] for name in names if name in _DEFAULTS} | given
        if op in ("sum", "mean") and isinstance(given["dim"], int):
            given["dim"] = [given["dim"]]
        return self.emit(op, inputs, **given)

    call_method = call_function

    def _new_axes(self, value: _Value, indices: tuple[Any, ...]) -> _Value:
        """`x[:, None]` and the like."""
        if any(index not in (None, slice(None)) for index in indices):
            raise ValueError("slices are not among the stored operations")
        for dim, index in enumerate(indices):
            if index is None:
                value = self.emit("unsqueeze", [value], dim=dim)
        return value

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        module = layer(self.node)
        if module is None:
            raise ValueError("it has a hook or keyword arguments")
        if type(module) is nn.Identity or target.removeprefix("0.") in self.skip:
            return args[0]
        if type(module) is nn.Conv2d:
            return self._conv(module, args)
        if described := _describe(module):
            return self.emit(described[0], [x for x in args if x is not None], **described[1])
        return _Writer(fx.symbolic_trace(module), self.steps).run(*args)

    def _conv(self, conv: nn.Conv2d, inputs: Any) -> _Value:
        """With its SiLU, so that a graph frozen on a GPU is as fast on a CPU."""
        if conv.padding_mode != "zeros":
            raise ValueError(f"its padding_mode is {conv.padding_mode!r}")
        if silu := own_silu(self.node):
            self.absorbed.add(silu)
        pixels = self.node.meta.get("shape", torch.Size()).numel() // conv.out_channels
        fields = _fields(conv, "weight", "bias", "stride", "padding", "dilation", "groups")
        return self.emit("conv2d", inputs, **fields, pixels=pixels, silu=silu is not None)


def _fields(source: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _epilogue(module: Any) -> dict[str, Any]:
    neuron = module.rule and _fields(Rule(*module.rule), *NEURON)
    return _fields(module, "scale", "shift") | {"neuron": neuron}


def _convolution(module: Any) -> dict[str, Any]:
    form = zip(("stride", "padding", "dilation", "groups"), module.geometry.options, strict=True)
    return {"weight": module.weight.squeeze(0), **dict(form), **_epilogue(module)}


def _describe(module: Any) -> tuple[str, dict[str, Any]] | None:
    """The operation that a layer stands for, with its attributes."""
    kind = type(module)
    if kind is FusedConv:
        return "spike_conv2d", _convolution(module)
    if kind is Encoder:
        return "encode", _convolution(module) | {"repeat": module.repeat}
    if kind is PackedNeuron:
        return "fire", _epilogue(module) | {"repeat": module.repeat}
    if kind is SeparableMaxPool:
        return "step_max_pool2d", _fields(module, "size", "stride", "padding")
    if kind is SpikeDenoiser:
        return "spike_denoise", {}
    if kind is DenseConv:
        stride, padding = [module.stride] * 2, [module.weight.shape[-1] // 2] * 2
        fields = _fields(module, "weight", "bias", "pixels", "silu")
        form = {"stride": stride, "padding": padding, "dilation": [1, 1], "groups": 1}
        return "conv2d", fields | form
    if kind is WTConv2d:
        base, scale = module.base_conv, module.base_scale
        return "wavelet_conv2d", {
            "weights": torch.stack([conv.weight for conv in module.wavelet_convs]),
            "scales": torch.stack([factors.weight for factors in module.wavelet_scale]),
            "base_weight": base and base.weight,
            "base_scale": scale and scale.weight,
            "bias": base and base.bias,
            "stride": module.stride,
        }
    op = {nn.Linear: "linear", nn.BatchNorm2d: "batch_norm", nn.GroupNorm: "group_norm"}.get(kind)
    return None if op is None else (op, _fields(module, *OPERATIONS[op].attributes))
