"""Maps travel channels-last, on which `Tensor.view` can fail. Code that may call it is shielded."""

import inspect
from types import CodeType
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from uwkernels.accelerating.swapping import origin, original_class

_NEEDS_STRIDES = {"view", "view_as", "as_strided", "data_ptr"}
_TRUSTED = ("torch.", "uwkernels.", "spikingjelly.BatchNorm2d")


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


def _needs_strides(module: nn.Module) -> bool:
    """Whether its `forward`, or a method or function that this names, may call `view`."""
    if (origin(module) or "").startswith(_TRUSTED):
        return False
    classes = [cls for cls in original_class(module).__mro__ if cls is not nn.Module]
    pending, seen = [vars(cls).get("forward") for cls in classes], set()
    while pending:
        function = inspect.unwrap(pending.pop())  # type: ignore[arg-type]
        if not inspect.isfunction(function) or function in seen:
            continue
        seen.add(function)
        names = _names(function.__code__)
        if names & _NEEDS_STRIDES:
            return True
        scopes = [function.__globals__, *map(vars, classes)]
        found = (scope.get(name) for scope in scopes for name in names)
        pending += [f for f in found if inspect.isfunction(f) or isinstance(f, staticmethod)]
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
