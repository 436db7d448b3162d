"""A copy of a model to run experiments on, whatever state training or a monitor has left it in."""

import copy
import functools
import pickle
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uwkernels.accelerating import restore
from uwkernels.accelerating.patching import patch_of

_FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_BACKWARD_HOOKS = ("_backward_pre_hooks", "_backward_hooks")
Memo = dict[int, Any]


class _WithoutHistory(TorchFunctionMode):
    """Lets `deepcopy` take potentials and pruned weights, which are part of autograd's graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


class HookCopies:
    """Two ways to copy a hook. In both, what it knows of the model becomes the copy's."""

    def __init__(self, of_the_model: Memo, shared: Memo) -> None:
        self._of_the_model, self._memo = of_the_model, of_the_model | shared

    def isolated(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """It records into copies of the user's lists and objects."""
        return _copied(hook, self._memo, own_globals=True)

    def live(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """It records where the original does."""
        known = self._of_the_model
        if isinstance(hook, MethodType):
            return MethodType(hook.__func__, known.get(id(hook.__self__), hook.__self__))
        if not isinstance(hook, FunctionType) or not any(id(x) in known for x in _closure(hook)):
            return hook
        pairs = zip(hook.__closure__ or (), _closure(hook), strict=True)
        cells = [CellType(known[id(x)]) if id(x) in known else cell for cell, x in pairs]
        return _with_cells(hook, hook.__globals__, cells)


def plain_copy(
    model: nn.Module, copy_hook: Callable[[Any, HookCopies], Any] | None = None
) -> nn.Module:
    """A deep copy without `accelerate`'s kernels. An attribute that cannot be copied is shared.

    `copy_hook` gives what takes each forward hook's place, or None; by default, an isolated copy.
    """
    # A scripted module keeps its state in C++, so only it can copy itself.
    modules = [module for module in model.modules() if "_c" not in vars(module)]
    memo: Memo = {id(module): object.__new__(type(module)) for module in modules}
    # What the model's own code names outside itself stays shared, since that code is not copied.
    classes = {
        cls for m in modules for cls in type(m).__mro__ if not cls.__module__.startswith("torch.")
    }
    outside = (
        x
        for cls in classes
        for f in vars(cls).values()
        if isinstance(f, FunctionType)
        for x in captured_variables(f)
    )
    shared = {id(x): x for x in outside if isinstance(x, list | dict | set)}
    with _WithoutHistory():
        for module in modules:
            attributes = {
                name: type(x)() if name in _FORWARD_HOOKS + _BACKWARD_HOOKS else x
                for name, x in vars(module).items()
            }
            attributes.pop("_compiled_call_impl", None)  # which would call the original
            if (patch := patch_of(module)) is not None:
                patch.remove_from(attributes)
            memo.setdefault(id(memo), []).append(attributes)  # alive, so that no id is used again
            twin = memo[id(module)]
            twin.__dict__.update({name: _copied(x, memo) for name, x in attributes.items()})
        copies = HookCopies(memo, shared)
        for module, table in ((module, table) for module in modules for table in _FORWARD_HOOKS):
            for key, hook in vars(module)[table].items():
                twin = copies.isolated(hook) if copy_hook is None else copy_hook(hook, copies)
                if twin is not None:
                    vars(memo[id(module)])[table][key] = twin
        return restore(_copied(model, memo))


def captured_variables(function: Any) -> list[Any]:
    """What a callable can reach without being given it."""
    if isinstance(function, MethodType):
        return [function.__self__]
    if isinstance(function, functools.partial):
        return [*function.args, *function.keywords.values(), *captured_variables(function.func)]
    if not isinstance(function, FunctionType):
        return [function]
    return [
        *_closure(function),
        *(function.__defaults__ or ()),
        *_named_containers(function).values(),
    ]


def _closure(function: FunctionType) -> list[Any]:
    values: list[Any] = []
    for cell in function.__closure__ or ():
        values.append(None)
        with suppress(ValueError):  # a variable that has no value yet
            values[-1] = cell.cell_contents
    return values


def _named_containers(function: FunctionType) -> dict[str, Any]:
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return {name: x for name, x in named.items() if isinstance(x, list | dict | set)}


def _copied(value: Any, memo: Memo, own_globals: bool = False) -> Any:
    if isinstance(value, FunctionType) and (value.__closure__ or own_globals):
        return _copied_function(value, memo, own_globals)
    if isinstance(value, functools.partial) and own_globals:
        function = _copied(value.func, memo, own_globals)
        return functools.partial(
            function, *_copied(value.args, memo), **_copied(value.keywords, memo)
        )
    known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError, copy.Error, pickle.PickleError):
        for key in list(memo)[known:]:  # which may be half-made
            del memo[key]
        return value


def _copied_function(function: FunctionType, memo: Memo, own_globals: bool) -> FunctionType:
    """`deepcopy` shares functions, and one made inside a model refers to that model."""
    if id(function) in memo:
        return memo[id(function)]
    named = _named_containers(function) if own_globals else {}
    cells = [CellType() for _ in function.__closure__ or ()]
    namespace = (
        function.__globals__ | {name: _copied(x, memo) for name, x in named.items()}
        if named
        else function.__globals__
    )
    twin = memo[id(function)] = _with_cells(function, namespace, cells)
    if function.__defaults__:
        twin.__defaults__ = tuple(_copied(x, memo) for x in function.__defaults__)
    for cell, value in zip(cells, _closure(function), strict=True):
        cell.cell_contents = _copied(value, memo)
    return twin


def _with_cells(
    function: FunctionType, namespace: dict[str, Any], cells: list[CellType]
) -> FunctionType:
    twin = FunctionType(function.__code__, namespace, None, function.__defaults__, tuple(cells))
    twin.__kwdefaults__, twin.__module__ = function.__kwdefaults__, function.__module__
    twin.__qualname__ = function.__qualname__
    vars(twin).update(vars(function))
    return twin
