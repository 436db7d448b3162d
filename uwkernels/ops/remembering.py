"""Checking each form of arguments only once, since the checks take longer than a small kernel."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Parameter

from uwkernels.ops.packing.packed import PackedSpikes

_MOST_FORMS = 4096
_SIMPLE = (type(None), int, float, bool, str)


def _form(x: Any) -> Any:
    """All that a check may read of an argument. For an unusual one, a `RuntimeError`."""
    kind = type(x)
    if kind is Tensor or kind is Parameter:
        return x.shape, x.dtype, x.device, x.untyped_storage().nbytes() > 0
    if kind in _SIMPLE:
        return kind, x
    if kind is tuple:
        return *map(_form, x), kind
    if kind is PackedSpikes:
        return _form(x.words), _form(x.channels), _form(x.edge), kind
    raise RuntimeError


def remembered[Function: Callable[..., Any]](check: Function) -> Function:
    """For a function of positional arguments that reads no tensor's values, nor its strides."""
    results: dict[Any, Any] = {}

    @functools.wraps(check)
    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling():
            return check(*args)
        try:
            key = tuple(map(_form, args))
            return results[key]
        except KeyError:
            pass
        except (RuntimeError, TypeError):  # sparse, nested and symbolic tensors raise these too
            return check(*args)
        if len(results) >= _MOST_FORMS:
            results.clear()
        results[key] = result = check(*args)
        return result

    return cast(Function, call)
