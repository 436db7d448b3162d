"""A copy of a model to run experiments on, whatever state training or a monitor has left it in."""

import copy
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uwkernels.accelerating import restore
from uwkernels.accelerating.patching import patch_of

HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")


class _WithoutHistory(TorchFunctionMode):
    """Lets `deepcopy` take potentials and pruned weights, which are part of autograd's graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def plain_copy(model: nn.Module) -> nn.Module:
    """A deep copy without `accelerate`'s kernels, whose hooks record into copies too.

    An attribute that cannot be copied, such as an open file, is shared.
    """
    # A scripted module keeps its state in C++, so only it can copy itself.
    modules = [module for module in model.modules() if "_c" not in vars(module)]
    memo: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    with _WithoutHistory():
        for module in modules:
            patch, attributes = patch_of(module), dict(vars(module))
            attributes.pop("_compiled_call_impl", None)  # which would call the original
            if patch is not None:
                patch.remove_from(attributes)
            twin = vars(memo[id(module)])
            twin.update({name: _copied(value, memo) for name, value in attributes.items()})
            for table in HOOK_TABLES:
                twin[table] = type(attributes[table])(
                    {key: _copied(hook, memo) for key, hook in attributes[table].items()}
                )
        return restore(_copied(model, memo))


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, FunctionType) and value.__closure__:
        return _with_own_closure(value, memo)
    known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError, copy.Error):
        for key in list(memo)[known:]:  # which may be half-made
            del memo[key]
        return value


def _with_own_closure(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    """`deepcopy` shares functions, and one made inside a model refers to that model."""
    if id(function) not in memo:
        cells = [CellType() for _ in function.__closure__ or ()]
        twin = memo[id(function)] = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
        )
        twin.__kwdefaults__, twin.__module__ = function.__kwdefaults__, function.__module__
        twin.__qualname__ = function.__qualname__
        vars(twin).update(vars(function))
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                cell.cell_contents = _copied(original.cell_contents, memo)
    return memo[id(function)]  # type: ignore[no-any-return]
