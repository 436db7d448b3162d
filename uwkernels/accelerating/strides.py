"""Maps travel channels-last, on which `Tensor.view` can fail. Code that may call it is shielded."""

import inspect
from collections.abc import Sequence
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from uwkernels.accelerating.swapping import Accelerated

_NEEDS_STRIDES = {"view", "view_as", "as_strided", "data_ptr"}
_TRUSTED = ("torch", "uwkernels")


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim in (4, 5) and x.stride(-3) == 1 and x.shape[-3] > 1


def contiguous(value: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.contiguous() if _is_channels_last(x) else x, value)


def _before(module: nn.Module, inputs: Any) -> Any:
    return contiguous(inputs)


def _after(module: nn.Module, inputs: Any, output: Any) -> Any:
    chosen = any(_is_channels_last(x) for x in tree_leaves(inputs))  # by the caller
    return output if chosen else contiguous(output)


def _names(code: CodeType) -> set[str]:
    nested = (_names(value) for value in code.co_consts if isinstance(value, CodeType))
    return set(code.co_names).union(*nested)


def _package(thing: Any) -> str:
    return (thing.__name__ if inspect.ismodule(thing) else thing.__module__ or "").partition(".")[0]


def _needs_strides(module: nn.Module) -> bool:
    """Whether one of its methods, or a function that these name, may call `view`."""
    if isinstance(module, Accelerated):
        return False
    classes = [cls for cls in type(module).__mro__ if _package(cls) not in _TRUSTED]
    pending = [value for cls in classes for key, value in vars(cls).items() if key != "__init__"]
    seen = set()
    while pending:
        function = pending.pop()
        if not (inspect.isfunction(function) or isinstance(function, staticmethod | classmethod)):
            continue
        function = inspect.unwrap(function)  # type: ignore[arg-type]
        if not inspect.isfunction(function) or function in seen or _package(function) in _TRUSTED:
            continue
        seen.add(function)
        names = _names(function.__code__)
        if names & _NEEDS_STRIDES:
            return True
        named = [function.__globals__.get(name) for name in names]
        # SpikingJelly's functions only split the first dimension, which any layout allows.
        files = [x for x in named if inspect.ismodule(x) and _package(x) != "spikingjelly"]
        pending += named + [vars(file).get(name) for file in files for name in names]
    return False


def _callees(module: nn.Module) -> list[nn.Module]:
    """Its children, and those that a list or dictionary holds for it."""
    found = []
    for child in module.children():
        found += _callees(child) if isinstance(child, nn.ModuleList | nn.ModuleDict) else [child]
    return found


def guard_strides(model: nn.Module) -> None:
    """The model's caller, and each module that may call `view`, get contiguous maps."""
    remove_guards(model)
    exits = {model}
    for module in filter(_needs_strides, model.modules()):
        exits.update(_callees(module))
        if module is not model:
            module.register_forward_pre_hook(_before)
    for module in exits:
        module.register_forward_hook(_after, prepend=True)


def remove_guards(model: nn.Module) -> None:
    for module in model.modules():
        for hooks in (module._forward_hooks, module._forward_pre_hooks):
            for key in [key for key, hook in hooks.items() if hook in (_before, _after)]:
                del hooks[key]


def for_hooks(module: nn.Module, output: Tensor) -> Tensor:
    """A layer's output, contiguous if a user's hook will see it."""
    watched = any(hook is not _after for hook in module._forward_hooks.values())
    return contiguous(output) if watched else output


def reshaped(result: Tensor, shape: Sequence[int]) -> Tensor:
    """An op's own result in another shape, which autograd does not take for a view.

    On a view, `detach_` fails, and `+=` costs copies and the layout in the backward pass.
    """
    return torch.ops.aten._unsafe_view(result, shape)
