"""Giving one module object other methods, while its class stays what it is.

Quantisation, exporters and operation counters look layers up by their exact type, so a subclass
would hide a layer from them.
"""

import functools
import math
from types import MethodType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves, tree_map_only

from uwkernels.backends import uses_reference
from uwkernels.ops.transposing import made_contiguous

ATTRIBUTE = "_uwkernels_patch"
# In training on a CPU, PyTorch has normalised so many elements before our calls have got going.
FEW_ELEMENTS = 300_000


class Patch:
    """Stands in front of a module's own methods, which still serve every call that it cannot.

    On its own it only shields code from channels-last maps. Subclasses bring kernels.
    """

    methods: ClassVar[tuple[str, ...]] = ()  # those that it takes over beside `forward`
    work = math.inf  # what we save on an element of its input, as a multiple of that for a norm

    def __init__(self, module: nn.Module) -> None:
        self.module: Any = module
        self.contiguous_inputs = self.contiguous_outputs = False
        self.earlier_forward = vars(module).get("forward")  # which another tool has set

    def attach(self) -> None:
        # With the signature of the original, from which exporters take the arguments' names.
        original = self.earlier_forward or type(self.module).forward.__get__(self.module)
        attached = {
            ATTRIBUTE: self,
            "forward": functools.update_wrapper(functools.partial(_call, self), original),
            "__reduce_ex__": self._reduce,
            "_replicate_for_data_parallel": self._replicate,
        } | {name: getattr(self, name) for name in self.methods}
        vars(self.module).update(attached)

    def detach(self) -> None:
        self.remove_from(vars(self.module))

    def owns(self, value: Any) -> bool:
        """Whether one of the module's attributes is this patch, or a method that it has set."""
        if isinstance(value, functools.partial):
            return any(argument is self for argument in value.args)
        return value is self or (isinstance(value, MethodType) and value.__self__ is self)

    def is_small(self, x: Any) -> bool:
        """Whether the module's own code would be the faster."""
        if type(x) is not Tensor or not x.is_cpu or torch.compiler.is_compiling():
            return False
        work = x.numel() * self.work * (1 if torch.is_grad_enabled() else 3)
        # Channels-last maps need no copy for us, and mixed layouts slow PyTorch's kernels.
        return work < FEW_ELEMENTS and (8 * work < FEW_ELEMENTS or not may_be_ours(x))

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result, or `NotImplemented` if the module's own code must run."""
        return self.run(args[0]) if len(args) == 1 and not kwargs else NotImplemented

    def run(self, x: Any) -> Any:
        """The same for a call with one positional argument."""
        return NotImplemented

    def own_forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.earlier_forward is not None:
            return self.earlier_forward(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)

    def remove_from(self, attributes: dict[str, Any]) -> None:
        for name in [name for name, value in attributes.items() if self.owns(value)]:
            del attributes[name]
        if self.earlier_forward is not None:
            attributes.setdefault("forward", self.earlier_forward)

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "module"}

    def __reduce__(self) -> Any:
        return _reattached, (type(self), self.module), self._settings()

    def _reduce(self, protocol: int) -> Any:
        """Copies and pickles get a patch of their own, and leave autograd's graph behind."""
        state = {k: v for k, v in self.module.__getstate__().items() if not self.owns(v)}
        return _blank, (type(self.module),), detached(state) | {ATTRIBUTE: self}

    def _replicate(self) -> nn.Module:
        replica = type(self.module)._replicate_for_data_parallel(self.module)
        self.remove_from(vars(replica))
        vars(_reattached(type(self), replica)).update(self._settings())
        return replica


def detached(values: Any) -> Any:
    """Without the tensors' history, which cannot be copied."""
    return tree_map_only(Tensor, lambda x: x if x.is_leaf else x.detach(), values)


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _reattached(kind: type[Patch], module: nn.Module) -> Patch:
    patch = object.__new__(kind)
    patch.module, patch.earlier_forward = module, None
    patch.attach()
    return patch


def _call(patch: Patch, /, *args: Any, **kwargs: Any) -> Any:
    given = args
    if patch.contiguous_inputs:
        args, kwargs = contiguous(args), kwargs and contiguous(kwargs)
    result = NotImplemented if args and patch.is_small(args[0]) else patch.call(args, kwargs)
    if result is NotImplemented:
        result = patch.own_forward(*args, **kwargs)
    if not patch.contiguous_outputs or not _has_maps(result):
        return result
    # Channels-last maps from the caller stay so, as they would in the plain model.
    return result if any(map(is_channels_last, tree_leaves(given))) else contiguous(result)


def _has_maps(value: Any) -> bool:
    """The usual forms come first, since `tree_leaves` takes as long as a small layer."""
    if isinstance(value, Tensor):
        return may_be_ours(value)
    if isinstance(value, tuple):
        return any(map(_has_maps, value))
    return value is not None and any(map(may_be_ours, tree_leaves(value)))


class Accelerated(Patch):
    """A patch that gives one kind of layer our kernels."""

    family: tuple[str, ...]  # the lineages that this kind answers for, known to it or not
    known: tuple[str, ...] = ()  # the origins whose behaviour it reproduces; by default, any
    effect: str  # for the report

    @staticmethod
    def obstacle(module: Any) -> str | None:
        """Why a module of a known origin must keep its own code."""
        return None


def patch_of(module: nn.Module) -> Patch | None:
    patch = vars(module).get(ATTRIBUTE)
    return patch if patch is not None and patch.module is module else None  # not a shallow copy's


def is_accelerated(module: nn.Module) -> bool:
    return isinstance(patch_of(module), Accelerated)


def unpatch(module: nn.Module) -> None:
    if (patch := patch_of(module)) is not None:
        patch.detach()


def is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim in (4, 5) and x.stride(-3) == 1 and x.shape[-3] > 1


def may_be_ours(x: Any) -> bool:
    """Whether it is laid out as our convolutions leave their maps, or a `Conv1d` its tokens."""
    if not isinstance(x, Tensor) or x.ndim < 3 or x.layout != torch.strided or x.is_contiguous():
        return False
    return not x.is_nested and (x.stride(-2) == 1 or x.stride(-3) == 1)


def contiguous(value: Any) -> Any:
    """`value` without channels-last maps; the very same object if it has none."""
    if isinstance(value, Tensor):
        return made_contiguous(value) if may_be_ours(value) else value
    return tree_map_only(Tensor, contiguous, value) if _has_maps(value) else value


def _operations_are_watched() -> bool:
    """Whether a tool such as an operation counter is listening, which knows only PyTorch's ops."""
    if torch.compiler.is_compiling():
        return False
    if any(not mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack()):
        return True
    modes = _get_current_function_mode_stack()  # torch's own include the default device
    return any(type(mode).__module__.partition(".")[0] != "torch" for mode in modes)


def suits_kernels(x: Any) -> bool:
    """Whether `x` is a dense float tensor, not empty, in a call that our kernels should serve."""
    if not isinstance(x, Tensor) or x.is_nested:
        return False
    dense = x.layout == torch.strided and x.is_floating_point() and x.numel() > 0
    return dense and not uses_reference(x) and not _operations_are_watched()
