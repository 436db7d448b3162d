"""Maps travel channels-last, on which `Tensor.view` can fail. Code that may call it is shielded."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from uwkernels.accelerating.patching import (
    Accelerated,
    Patch,
    contiguous,
    detached,
    is_accelerated,
    is_channels_last,
    may_be_ours,
    patch_of,
)
from uwkernels.accelerating.recognising import lineage, names_in, takes_steps

_NEEDS_STRIDES = {"view", "view_as", "as_strided", "data_ptr"}
_TRUSTED = ("torch", "uwkernels")


class HookTables(NamedTuple):
    """The tables themselves, in which hooks that are registered later appear."""

    forward: list[dict[int, Any]]
    backward: list[dict[int, Any]]

    @classmethod
    def of(cls, model: nn.Module) -> "HookTables":
        tables = cls([], [])
        for module in model.modules():
            tables.forward.extend((module._forward_hooks, module._forward_pre_hooks))
            tables.backward.extend((module._backward_hooks, module._backward_pre_hooks))
        return tables


def is_one_image(layer: nn.Module, x: Any) -> bool:
    """Then a reshape leaves channels-last strides that PyTorch 2.14 takes for contiguous ones, and
    its batch norm computes wrong gradients from them on a CPU."""
    is_maps = isinstance(x, Tensor) and x.is_cpu and x.ndim > 2
    return is_maps and x.shape[0] == 1 and (x.shape[1] == 1 or not takes_steps(layer))


class LayoutSource(Accelerated):
    """A layer whose kernels make maps channels-last; the other layers only keep a layout.

    A hook anywhere in the model may call `view` on what it sees. While there is one, this layer
    hands on the plain model's layout. A backward hook leaves it to its own code.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.hooks = HookTables.of(module)

    def compute(self, x: Any, channels_last: bool) -> Any:
        """The result, best in that layout; or `NotImplemented`."""
        raise NotImplementedError

    def run(self, x: Any) -> Any:
        if torch.compiler.is_compiling():  # which would guard on every table, for every layer
            result = self.compute(x, True)
            return contiguous(result) if self.module._forward_hooks else result
        everywhere = every_module._global_backward_hooks, every_module._global_backward_pre_hooks
        if torch.is_grad_enabled() and (any(everywhere) or any(self.hooks.backward)):
            return NotImplemented
        is_shielded = (self.contiguous_outputs or self._is_watched()) and not is_channels_last(x)
        if torch.is_grad_enabled() and is_one_image(self.module, x) and not is_channels_last(x):
            is_shielded = True
        result = self.compute(x, not is_shielded)
        return contiguous(result) if is_shielded else result

    def _is_watched(self) -> bool:
        if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
            return True
        hooks = (hook for table in filter(None, self.hooks.forward) for hook in table.values())
        return any(_package(hook) != "torch" for hook in hooks)  # pruning looks at no map


class _Potentials(dict[str, Any]):
    """A SpikingJelly neuron's memories, which become contiguous only if someone reads them."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if may_be_ours(value):
            with torch.set_grad_enabled(value.requires_grad):
                value = self[name] = value.contiguous()
        return value

    def __reduce__(self) -> Any:
        return _Potentials, (detached(dict(self)),)


def read_potentials_plainly(module: nn.Module) -> None:
    if isinstance(memories := vars(module).get("_memories"), _Potentials):
        vars(module)["_memories"] = {name: memories[name] for name in memories}


def _package(thing: Any) -> str:
    name = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
    return (name or "").partition(".")[0]


def _needs_strides(module: nn.Module) -> bool:
    """Whether one of its methods, or a function that these name, may call `view`."""
    if "snntorch.SpikingNeuron" in lineage(module):  # which hands its potentials to its caller
        return True
    if is_accelerated(module):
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
        names = names_in(function.__code__)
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
    sources = [p for p in map(patch_of, model.modules()) if isinstance(p, LayoutSource)]
    hooks = HookTables.of(model)
    for source in sources:
        source.hooks = hooks
    _patched(model).contiguous_outputs = True
    for module in filter(_needs_strides, model.modules()):
        for callee in _callees(module):
            _patched(callee).contiguous_outputs = True
        if module is not model:
            _patched(module).contiguous_inputs = True
    for module in model.modules():
        if "spikingjelly.BaseNode" in lineage(module):
            vars(module)["_memories"] = _Potentials(vars(module)["_memories"])


def _patched(module: nn.Module) -> Patch:
    patch = patch_of(module)
    if patch is None:
        patch = Patch(module)
        patch.attach()
    return patch
