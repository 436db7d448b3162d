"""Argument checks. Each message names the op, what it expected and what it got."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def _is_freed(x: Tensor) -> bool:
    """Sharded training frees weights between their uses, and reading one then would crash."""
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter):
        return False
    try:
        return not x.untyped_storage().nbytes() and x.numel() > 0
    except NotImplementedError:  # inside `torch.func`
        return False


def check_tensor(op: str, name: str, x: Tensor) -> None:
    """`x` is an ordinary tensor, whose elements are in memory."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}: expected {name} to be a tensor, got {type(x).__name__}")
    if x.layout != torch.strided or x.is_nested:
        kind = "nested" if x.is_nested else x.layout
        raise TypeError(f"{op}: expected {name} to be a dense tensor, got a {kind} one")
    if _is_freed(x):
        raise ValueError(f"{op}: expected {name} to hold data, but its storage has been freed")


def check_float(op: str, name: str, x: Tensor, layout: str | None = None) -> None:
    """`x` is a float tensor, with as many dimensions as a `layout` such as "N, C, H, W" has."""
    check_tensor(op, name, x)
    if x.dtype not in FLOATS:
        raise TypeError(f"{op}: expected {name} to have a floating-point dtype, got {x.dtype}")
    if layout is not None and x.ndim != layout.count(",") + 1:
        raise ValueError(f"{op}: expected {name} of shape [{layout}], got {list(x.shape)}")


def check_device(op: str, name: str, x: Any, device: torch.device) -> None:
    if x.device != device:
        raise ValueError(f"{op}: expected {name} on {device}, got it on {x.device}")


def check_operand(
    op: str, name: str, x: Tensor | None, shape: Sequence[int], device: torch.device
) -> None:
    """`check_required`, if `x` is given."""
    if x is not None:
        check_required(op, name, x, shape, device)


def check_required(
    op: str, name: str, x: Tensor, shape: Sequence[int], device: torch.device
) -> None:
    """`x` is a float tensor of this shape on this device."""
    check_float(op, name, x)
    if tuple(x.shape) != tuple(shape):
        raise ValueError(f"{op}: expected {name} of shape {list(shape)}, got {list(x.shape)}")
    check_device(op, name, x, device)


def as_number(op: str, name: str, value: float, above: float = -math.inf) -> float:
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError(f"{op}: expected {name} to be a number, got {type(value).__name__}")
    if not value > above:
        raise ValueError(f"{op}: expected {name} above {above}, got {value}")
    return float(value)


def is_size(n: Any, least: int) -> bool:
    return (type(n) is int or isinstance(n, Integral)) and least <= int(n) < 2**24


def as_size(op: str, name: str, value: int) -> int:
    if not is_size(value, 1):
        raise ValueError(f"{op}: expected {name} to be an integer from 1 to 2**24, got {value!r}")
    return int(value)


def check_list(op: str, name: str, value: Sequence[Any]) -> None:
    if not isinstance(value, list | tuple | torch.nn.ParameterList):
        raise TypeError(f"{op}: expected {name} to be a list, got {type(value).__name__}")


def as_pair(op: str, name: str, value: int | Sequence[int], least: int) -> tuple[int, int]:
    """A size given once, or for height and width."""
    pair: Any = value if isinstance(value, (tuple, list)) else (value, value)
    if len(pair) != 2 or not (is_size(pair[0], least) and is_size(pair[1], least)):
        raise ValueError(
            f"{op}: expected {name} to be one or two integers from {least} to 2**24, got {value!r}"
        )
    return int(pair[0]), int(pair[1])
