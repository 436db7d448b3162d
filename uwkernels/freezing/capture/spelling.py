"""One spelling for calls that mean the same, and that need only a tensor's shape or type."""

from dataclasses import replace
from typing import Any

import torch

from uwkernels.freezing.program.steps import Step

_IDENTITIES = ("detach", "detach_", "data", "requires_grad_")
_CASTS = ("float", "half", "bfloat16", "double", "bool", "byte", "char", "short", "int", "long")
_CASTS_OR_MOVES = ("to", "type", "type_as", "cuda")
_SHAPED_LIKE = {
    "view_as": "Tensor.view",
    "reshape_as": "torch.reshape",
    "expand_as": "Tensor.expand",
}
_FACTORIES = ("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")


def respelled(step: Step, name: str, source: Any, result: Any) -> Step:
    """`name` is that of the function called; `source` and `result` are the real tensors."""
    if not (isinstance(source, torch.Tensor) and isinstance(result, torch.Tensor) and step.args):
        return step
    x = step.args[0]

    def call(op: str, *args: Any) -> Step:
        return replace(step, op=op, args=args, kwargs={})

    if name in _IDENTITIES or ("dropout" in name and result is source and not _trains(step)):
        return call("identity", x)
    if name in _CASTS + _CASTS_OR_MOVES and "memory_format" not in step.kwargs:
        if result.device == source.device:
            copies = result.dtype == source.dtype and result is not source
            return call("Tensor.clone", x) if copies else call("Tensor.to", x, result.dtype)
        return call("Tensor.to", x, result.device, result.dtype)
    if name in _SHAPED_LIKE:
        return call(_SHAPED_LIKE[name], x, list(step.argument(1, "other").shape))
    if name == "T":
        return call("torch.permute", x, list(range(result.ndim))[::-1])
    if name == "mT":
        return call("torch.transpose", x, -2, -1)
    if name in _FACTORIES:
        kwargs = step.kwargs | {"dtype": result.dtype, "device": result.device}
        return replace(
            step, op=f"torch.{name.removeprefix('new_')}", args=step.args[1:], kwargs=kwargs
        )
    return step


def _trains(step: Step) -> bool:
    return bool(step.argument(2, "training", step.kwargs.get("train")) and step.argument(1, "p"))
