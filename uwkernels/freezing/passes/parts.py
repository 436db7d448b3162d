"""Recognising the steps that can be part of a layer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.freezing.program.layer import norm_tables
from uwkernels.freezing.program.sizes import example_of
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.spike_conv.checks import make_geometry

CONVOLUTIONS = ("conv1d", "conv2d", "linear", "ops.spike_conv2d")
KERNEL_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class Convolution(NamedTuple):
    x: Value
    axis: int  # of the channels
    weight: Tensor  # [out, in / groups, kh, kw]
    bias: Tensor | None  # [1, out] or [T, out]
    geometry: Geometry


class Affine(NamedTuple):
    x: Value
    axis: int | None  # of the channels; None where all are treated alike
    scale: Tensor  # [1 or T, 1 or C], with time as the first dimension of `x`
    shift: Tensor


def _are_constant(*operands: Any) -> bool:
    return all(x is None or isinstance(x, Tensor) for x in operands)


def convolution_of(step: Step) -> Convolution | None:
    name = step.name
    if name not in CONVOLUTIONS or step.results[0].dtype not in KERNEL_FLOATS:
        return None
    x = step.argument(0, "spikes" if name == "ops.spike_conv2d" else "input")
    weight, bias = step.argument(1, "weight"), step.argument(2, "bias")
    ranks = {"conv1d": (3, 3), "conv2d": (4, 4), "ops.spike_conv2d": (5, 4)}
    if not (isinstance(x, Value) and _are_constant(weight, bias) and weight.numel()):
        return None
    if (x.ndim, weight.ndim) != ranks.get(name, (max(x.ndim, 2), 2)):
        return None
    options = [
        step.argument(*at) for at in ((3, "stride", 1), (4, "padding", 0), (5, "dilation", 1))
    ]
    if name == "conv1d":
        sides = [x[0] if isinstance(x, list | tuple) else x for x in options]
        options = [
            n if isinstance(n, str) else (across, n)
            for across, n in zip((1, 0, 1), sides, strict=True)
        ]
    weight = weight[..., None, None] if name == "linear" else weight
    weight = weight.unsqueeze(2) if name == "conv1d" else weight
    try:
        geometry = make_geometry(weight, *options, step.argument(6, "groups", 1))  # type: ignore[call-arg]
    except ValueError:  # it pads one side more than the other, or an option is no constant
        return None
    axis = {"linear": x.ndim - 1, "ops.spike_conv2d": 2}.get(name, 1)
    rows = (
        None
        if bias is None
        else bias.float().reshape(-1, bias.shape[-1] if bias.ndim else 1).expand(-1, len(weight))
    )
    return Convolution(x, axis, weight, rows, geometry)


def affine_of(step: Step) -> Affine | None:
    if step.name not in ("batch_norm", "ops.scale_shift", "add", "sub", "mul", "div", "neg"):
        return None
    x, result = step.argument(0, "input"), step.results[0]
    if result.dtype not in KERNEL_FLOATS:
        return None
    if step.name == "ops.scale_shift":
        scale, shift = step.args[1:]
        return (
            Affine(x, 2, scale.float(), shift.float())
            if isinstance(x, Value) and _are_constant(scale, shift)
            else None
        )
    if step.name == "batch_norm":
        return _batch_norm(step) if step.op == "F.batch_norm" and isinstance(x, Value) else None
    other = -1 if step.name == "neg" else step.argument(1, "other")
    if step.name in ("add", "mul") and isinstance(other, Value):
        x, other = other, x
    is_plain = (
        isinstance(x, Value) and not step.kwargs and len(step.args) <= 2 and x.dtype == result.dtype
    )
    if not (is_plain and isinstance(other, Tensor | int | float)):
        return None
    if list(map(example_of, x.shape)) != list(map(example_of, result.shape)):
        return None
    table = torch.as_tensor(other).float()
    sizes = [1] * (x.ndim - table.ndim) + list(table.shape)
    varying = [dim for dim, size in enumerate(sizes) if size > 1 and dim > 0]
    if (
        len(varying) > 1
        or not sizes
        or not table.isfinite().all()
        or (step.name == "div" and not table.all())
    ):
        return None
    table = table.reshape(sizes[0], -1)
    ones, zeros = torch.ones_like(table), torch.zeros_like(table)
    scale, shift = {"add": (ones, table), "sub": (ones, -table), "div": (1 / table, zeros)}.get(
        step.name, (table, zeros)
    )
    return Affine(x, varying[0] if varying else None, scale, shift)


def _batch_norm(step: Step) -> Affine | None:
    names = ("running_mean", "running_var", "weight", "bias")
    mean, var, weight, bias = (step.argument(at, name) for at, name in enumerate(names, 1))
    if mean is None or step.argument(5, "training") or not _are_constant(mean, var, weight, bias):
        return None
    eps = step.argument(7, "eps", 1e-5)
    scale, shift = norm_tables(mean, var, weight, bias, eps)
    return Affine(step.argument(0, "input"), 1, scale.float()[None], shift.float()[None])


def summands(step: Step) -> tuple[Value, Value] | None:
    """Those of a plain sum of two values."""
    is_sum = step.name == "add" and not step.kwargs and len(step.args) == 2
    return step.args if is_sum and all(isinstance(x, Value) for x in step.args) else None  # type: ignore[return-value]


def same_sides(option: Any) -> int | None:
    sides = list(option) if isinstance(option, list | tuple) else [option]
    is_number = bool(sides) and isinstance(sides[0], int | float) and sides[0] % 1 == 0
    return int(sides[0]) if is_number and len(set(sides)) == 1 else None


def square_window(step: Step) -> tuple[int, ...] | None:
    """The size, stride and padding of plain max pooling."""
    if (
        step.name != "max_pool2d"
        or not isinstance(step.result, Value)
        or step.argument(5, "ceil_mode")
    ):
        return None
    size = step.argument(1, "kernel_size")
    options = size, step.argument(2, "stride") or size, step.argument(3, "padding", 0)
    sides = [side for side in map(same_sides, options) if side is not None]
    return (
        tuple(sides)
        if len(sides) == 3 and same_sides(step.argument(4, "dilation", 1)) == 1
        else None
    )


def whole_factor(step: Step) -> int | None:
    """That of nearest-neighbour upsampling."""
    is_nearest = step.name == "interpolate" and step.argument(3, "mode", "nearest") == "nearest"
    return same_sides(step.argument(2, "scale_factor")) if is_nearest else None
