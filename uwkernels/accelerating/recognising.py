"""Recognising a module without importing its library."""

from types import CodeType
from typing import Any

from torch import nn

from uwkernels.accelerating.patching import patch_of

_HARMLESS = ("__init__", "__repr__", "extra_repr", "reset_parameters")


def _label(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def lineage(module: nn.Module) -> list[str]:
    """Its class and that one's bases, each as "package.Class"."""
    return [_label(cls) for cls in type(module).__mro__]


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, property | staticmethod | classmethod)


def origin(module: nn.Module) -> str | None:
    """The class whose behaviour it has; none if a method was replaced on the object itself."""
    patch = patch_of(module)
    if patch is not None and patch.earlier_forward is not None:
        return None
    for name, value in vars(module).items():
        is_method = callable(value) and callable(getattr(type(module), name, None))
        if is_method and not (patch is not None and patch.owns(value)):
            return None
    return next(
        _label(cls)
        for cls in type(module).__mro__
        if any(_is_code(value) and name not in _HARMLESS for name, value in vars(cls).items())
    )


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that a function's code mentions."""
    nested = (names_in(value) for value in code.co_consts if isinstance(value, CodeType))
    return set(code.co_names).union(*nested)


def takes_steps(layer: nn.Module) -> bool:
    """Whether it is one of SpikingJelly's, in multi-step mode."""
    return getattr(layer, "_step_mode", "s") == "m"
