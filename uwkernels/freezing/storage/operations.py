"""The operations that a stored graph may hold. docs/export.md lists them.

Their names, inputs and attributes are a file format: add to them, and never change one. The
kernels trust their operands, so whatever reaches one is checked here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels import ops
from uwkernels.backends import uses_reference
from uwkernels.freezing.dense import DenseConv
from uwkernels.freezing.layers import Encoder, FusedConv, PackedNeuron, SeparableMaxPool
from uwkernels.ops.checks import check_operand
from uwkernels.ops.dense_conv import registration as dense_conv
from uwkernels.ops.encoder import registration as encoder
from uwkernels.ops.neuron.rule import Rule, make_rule
from uwkernels.ops.spike_conv.checks import make_geometry

Check = Callable[[Any], bool]
NEURON = ("threshold", "rest", "soft_reset", "tau", "decay_input")  # what firing needs of a `Rule`


class Place(NamedTuple):
    """Where, and in which precision, a loaded graph runs."""

    device: torch.device
    dtype: torch.dtype


class Operation(NamedTuple):
    inputs: range  # how many it may take
    attributes: dict[str, Check]
    build: Callable[..., nn.Module]  # from a `Place` and the attributes, by name


def _whole(least: int, most: int) -> Check:
    return lambda x: type(x) is int and least <= x <= most


def _list(check: Check, least: int = 1, most: int = 64) -> Check:
    return lambda x: type(x) is list and least <= len(x) <= most and all(map(check, x))


def _optional(check: Check) -> Check:
    return lambda x: x is None or check(x)


def _flag(x: Any) -> bool:
    return type(x) is bool


def _number(x: Any) -> bool:
    return type(x) in (int, float) and abs(x) <= torch.finfo(torch.float32).max


def _floats(ndim: int | None = None) -> Check:
    return lambda x: isinstance(x, Tensor) and x.is_floating_point() and ndim in (None, x.ndim)


def _spike_weight(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4 and (x.dtype == torch.int8 or _floats()(x))


def _neuron(x: Any) -> bool:
    return type(x) is dict and set(x) == set(NEURON) and all(map(_number, x.values()))


class _Call(nn.Module):
    """A function with its attributes. Tensors are buffers, so that they follow `.to()`."""

    def __init__(self, function: Callable[..., Any], attributes: dict[str, Any]) -> None:
        super().__init__()
        self.function = function
        self.plain = {key: x for key, x in attributes.items() if not isinstance(x, Tensor)}
        for key in attributes.keys() - self.plain.keys():
            self.register_buffer(key, attributes[key])

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs, **self.plain, **self._buffers)


def _call(inputs: int | range, function: Callable[..., Any], **attributes: Check) -> Operation:
    counts = range(inputs, inputs + 1) if isinstance(inputs, int) else inputs
    return Operation(counts, attributes, lambda place, **given: _Call(function, given))


def _rule(neuron: dict[str, float]) -> Rule:
    return make_rule("neuron")._replace(**{key: float(value) for key, value in neuron.items()})


def _tables(place: Place, scale: Tensor | None, shift: Tensor | None) -> tuple[Any, Any]:
    if uses_reference(torch.empty(0, device=place.device)):
        raise ValueError(f"there are no spike kernels for {place.device}")
    if scale is None and shift is None:
        return None, None
    if scale is None or shift is None or scale.shape != shift.shape:
        raise ValueError("expected a scale and a shift of one shape, or neither")
    return scale.float(), shift.float()


def _fire(place: Place, scale: Any, shift: Any, neuron: Any, repeat: int | None) -> nn.Module:
    return PackedNeuron(*_tables(place, scale, shift), _rule(neuron), repeat)


def _spike_conv(
    place: Place, weight: Tensor, scale: Any, shift: Any, neuron: Any, **form: Any
) -> nn.Module:
    geometry = make_geometry(torch.empty(weight.shape, device="meta"), **form)
    if weight.dtype == torch.int8 and scale is None:
        raise ValueError("expected a scale to go with int8 weights")
    if weight.is_floating_point():
        weight = weight.to(place.dtype)
    rule = None if neuron is None else _rule(neuron)
    return FusedConv(weight[None], geometry, *_tables(place, scale, shift), rule)


def _encode(
    place: Place,
    weight: Tensor,
    scale: Tensor,
    shift: Tensor,
    neuron: Any,
    repeat: Any,
    **form: Any,
) -> nn.Module:
    geometry = make_geometry(weight, **form)
    if not encoder.suits(geometry):
        raise ValueError("expected at most 4 input channels, in one group and not dilated")
    tables = _tables(place, scale, shift)
    return Encoder(weight.to(place.dtype)[None], geometry, *tables, _rule(neuron), repeat=repeat)


def _conv(
    place: Place, weight: Tensor, bias: Tensor | None, pixels: int, silu: bool, **form: Any
) -> nn.Module:
    inputs, outputs, kernel_h, kernel_w, *_ = make_geometry(weight, **form)
    check_operand("conv2d", "bias", bias, (outputs,), weight.device)
    kernel = kernel_h, kernel_w
    conv = nn.Conv2d(inputs, outputs, kernel, bias=False, device="meta", **form)
    weight, bias = weight.to(place.dtype), None if bias is None else bias.to(place.dtype)
    if weight.is_cpu and dense_conv.suits(conv):
        return DenseConv(weight, bias, conv.stride[0], pixels, silu)
    conv.weight = nn.Parameter(weight.to(memory_format=torch.channels_last), False)
    conv.bias = None if bias is None else nn.Parameter(bias, False)
    return nn.Sequential(conv, nn.SiLU(inplace=True)) if silu else conv


def _wavelet_conv(x: Tensor, weights: Tensor, scales: Tensor, **others: Any) -> Tensor:
    return ops.wavelet_conv2d(x, weights.unbind(), scales.unbind(), **others)


def _unpack(place: Place) -> nn.Module:
    return _Call(ops.unpack_spikes, {"dtype": place.dtype})


def _spike_pool(place: Place, size: int, stride: int, padding: int) -> nn.Module:
    return SeparableMaxPool(size, stride, padding)


_DIM = _whole(-8, 7)
_DIMS, _COUNT = _list(_DIM), _whole(1, 2**20)
_VECTOR, _TABLE, _FILTERS = (_optional(_floats(ndim)) for ndim in (1, 2, 4))
_SIZE, _MARGIN = _whole(1, 64), _whole(0, 64)
_REPEAT = _optional(_whole(1, 1024))
_FORM = {
    "stride": _list(_SIZE, 2, 2),
    "padding": _list(_MARGIN, 2, 2),
    "dilation": _list(_SIZE, 2, 2),
    "groups": _COUNT,
}
_ONE, _WITH_SHORTCUT, _MANY = range(1, 2), range(1, 3), range(1, 65)

OPERATIONS: dict[str, Operation] = {
    # On spikes
    "fire": Operation(
        _WITH_SHORTCUT,
        {"scale": _TABLE, "shift": _TABLE, "neuron": _neuron, "repeat": _REPEAT},
        _fire,
    ),
    "encode": Operation(
        _ONE,
        {"weight": _floats(4), "scale": _floats(2), "shift": _floats(2), "neuron": _neuron}
        | {"repeat": _REPEAT}
        | _FORM,
        _encode,
    ),
    "spike_conv2d": Operation(
        _WITH_SHORTCUT,
        {"weight": _spike_weight, "scale": _TABLE, "shift": _TABLE, "neuron": _optional(_neuron)}
        | _FORM,
        _spike_conv,
    ),
    "step_max_pool2d": Operation(
        _ONE, {"size": _SIZE, "stride": _SIZE, "padding": _MARGIN}, _spike_pool
    ),
    "unpack_spikes": Operation(_ONE, {}, _unpack),
    "spike_denoise": _call(1, ops.spike_denoise),
    "split_channels": _call(1, ops.split_channels, sizes=_list(_COUNT)),
    "concat_channels": _call(_MANY, lambda *parts: ops.concat_channels(parts)),
    "upsample_spikes": _call(1, ops.upsample_spikes, factor=_whole(1, 8)),
    # Layers
    "conv2d": Operation(
        _ONE,
        {"weight": _floats(4), "bias": _VECTOR, "pixels": _whole(0, 2**40), "silu": _flag} | _FORM,
        _conv,
    ),
    "wavelet_conv2d": _call(
        1, _wavelet_conv, weights=_floats(5), scales=_floats(5), base_weight=_FILTERS,
        base_scale=_FILTERS, bias=_VECTOR, stride=_SIZE,
    ),
    "filter2d": _call(2, F.conv2d, groups=_COUNT),
    "pad_replicate": _call(1, partial(F.pad, mode="replicate"), pad=_list(_MARGIN, 4, 4)),
    "linear": _call(1, F.linear, weight=_floats(2), bias=_VECTOR),
    "batch_norm": _call(
        1, F.batch_norm, running_mean=_floats(1), running_var=_floats(1), weight=_VECTOR,
        bias=_VECTOR, eps=_number,
    ),
    "group_norm": _call(
        1, F.group_norm, num_groups=_COUNT, weight=_VECTOR, bias=_VECTOR, eps=_number
    ),
    "max_pool2d": _call(1, F.max_pool2d, kernel_size=_SIZE, stride=_SIZE, padding=_MARGIN),
    "upsample_nearest": _call(1, F.interpolate, scale_factor=lambda x: _number(x) and 0 < x <= 8),
    "attention": _call(3, F.scaled_dot_product_attention),
    # Arithmetic
    "constant": _call(0, lambda value: value, value=_floats()),
    "add": _call(2, torch.add, alpha=_number),
    "add_in_place": _call(2, Tensor.add_, alpha=_number),
    "multiply": _call(2, torch.mul),
    "scale": _call(1, torch.mul, other=_number),
    "relu": _call(1, F.relu, inplace=_flag),
    "silu": _call(1, F.silu, inplace=_flag),
    "gelu": _call(1, F.gelu),
    "sigmoid": _call(1, torch.sigmoid),
    "exp": _call(1, torch.exp),
    "softmax": _call(1, torch.softmax, dim=_DIM),
    "sum": _call(1, torch.sum, dim=_DIMS, keepdim=_flag),
    "mean": _call(1, torch.mean, dim=_DIMS, keepdim=_flag),
    # Shapes
    "item": _call(1, lambda parts, index: parts[index], index=_whole(-(2**20), 2**20)),
    "concat": _call(_MANY, lambda *parts, dim: torch.cat(parts, dim), dim=_DIM),
    "chunk": _call(1, torch.chunk, chunks=_SIZE, dim=_DIM),
    "channels_last": _call(1, lambda x: x.contiguous(memory_format=torch.channels_last)),
    "permute": _call(1, torch.permute, dims=_DIMS),
    "transpose": _call(1, torch.transpose, dim0=_DIM, dim1=_DIM),
    "movedim": _call(1, torch.movedim, source=_DIM, destination=_DIM),
    "flatten": _call(1, torch.flatten, start_dim=_DIM, end_dim=_DIM),
    "unflatten": _call(1, torch.unflatten, dim=_DIM, sizes=_list(_whole(-1, 2**20))),
    "unsqueeze": _call(1, torch.unsqueeze, dim=_DIM),
    "reshape_as": _call(2, Tensor.reshape_as),
    "type_as": _call(2, Tensor.type_as),
}  # fmt: skip
