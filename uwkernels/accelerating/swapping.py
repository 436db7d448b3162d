"""Recognising a module without importing its library, and changing its class in place."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from uwkernels.backends import uses_reference

_HARMLESS = ("__init__", "__repr__", "extra_repr", "reset_parameters")


class Accelerated(nn.Module):
    """Goes in front of a module's own class, which still serves every call that we cannot."""

    family: tuple[str, ...]  # the lineages that this kind answers for, known to it or not
    known: tuple[str, ...]  # the origins whose behaviour it reproduces
    effect: str  # for the report

    @staticmethod
    def obstacle(module: Any) -> str | None:
        """Why a module of a known origin must keep its own code."""
        return None

    def _prepare(self) -> None:
        """Work out, once, what a compiler could not follow."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Pickle cannot find a class that was made at run time, nor copy part of autograd's graph.
        state = tree_map_only(Tensor, _detached, self.__getstate__())
        return _blank, type(self).__bases__, state


def _detached(x: Tensor) -> Tensor:
    return x if x.is_leaf else x.detach()


@functools.cache
def _joined(kind: type, original: type) -> Any:
    return type(original.__name__, (kind, original), {"_original_class": original})


def _blank(kind: type, original: type) -> Any:
    return object.__new__(_joined(kind, original))


def swap(module: nn.Module, kind: type[Accelerated]) -> None:
    module.__class__ = _joined(kind, type(module))  # type: ignore[arg-type]
    kind._prepare(module)  # type: ignore[arg-type]


def original_class(module: nn.Module) -> Any:
    return vars(type(module)).get("_original_class", type(module))


def unswap(module: nn.Module) -> None:
    module.__class__ = original_class(module)


def _label(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def lineage(module: nn.Module) -> list[str]:
    """Its class and that one's bases, each as "package.Class"."""
    return [_label(cls) for cls in original_class(module).__mro__]


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, property | staticmethod | classmethod)


def origin(module: nn.Module) -> str | None:
    """The class whose behaviour it has; none if a method was replaced on the object itself."""
    original = original_class(module)
    if any(callable(v) and callable(getattr(original, k, None)) for k, v in vars(module).items()):
        return None
    return next(
        _label(cls)
        for cls in original.__mro__
        if any(_is_code(value) and name not in _HARMLESS for name, value in vars(cls).items())
    )


def takes_steps(layer: nn.Module) -> bool:
    """Whether it is one of SpikingJelly's, in multi-step mode."""
    return getattr(layer, "_step_mode", "s") == "m"


def suits_kernels(x: Any) -> bool:
    """Whether `x` is a dense float tensor, not empty, in a call that our kernels should serve."""
    if not isinstance(x, Tensor) or x.is_nested:
        return False
    dense = x.layout == torch.strided and x.is_floating_point() and x.numel() > 0
    return dense and not uses_reference(x)
