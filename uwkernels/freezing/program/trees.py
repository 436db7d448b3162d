"""Nested arguments and results: lists, tuples, dictionaries, data classes and simple objects."""

import copy
import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.program.sizes import Formula, Variable
from uwkernels.ops import PackedSpikes

_LEAVES = (Tensor, Variable, Formula, PackedSpikes, type, torch.SymInt, torch.SymFloat)
_PLAIN = frozenset((type(None), bool, int, float, str, torch.dtype))


def children_of(tree: Any) -> dict[Any, Any] | None:
    if type(tree) in _PLAIN or isinstance(tree, _LEAVES):
        return None
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return dict(tree)
    if isinstance(tree, slice):
        return {0: tree.start, 1: tree.stop, 2: tree.step}
    if dataclasses.is_dataclass(tree) and not callable(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    held = {} if callable(tree) else getattr(tree, "__dict__", {})
    holds_data = any(isinstance(item, Tensor | Variable) for item in held.values())
    return dict(held) if holds_data or isinstance(tree, SimpleNamespace) else None


def _rebuilt(tree: Any, children: dict[Any, Any]) -> Any:
    items = list(children.values())
    if isinstance(tree, torch.Size):  # which takes only numbers
        return tuple(items)
    if isinstance(tree, slice) or hasattr(tree, "_make"):
        return type(tree)(*items)
    if isinstance(tree, list | tuple):
        return type(tree)(items)
    twin = copy.copy(tree)
    for key, child in children.items():
        if isinstance(tree, dict):
            twin[key] = child
        else:
            object.__setattr__(twin, key, child)  # a data class may be frozen
    return twin


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    children = children_of(tree)
    if children is None:
        return change(tree)
    return _rebuilt(tree, {key: map_leaves(change, child) for key, child in children.items()})


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []

    def collect(node: Any) -> None:
        if type(node) is list or type(node) is tuple:  # the usual case, without a dictionary
            for child in node:
                collect(child)
        elif (children := children_of(node)) is None:
            found.append(node)
        else:
            collect(list(children.values()))

    collect(tree)
    return found


def outline(tree: Any, describe: Callable[[Any], Any]) -> Any:
    """Equal for trees of one form whose leaves `describe` gives equal results for."""
    children = children_of(tree)
    if children is None:
        return describe(tree)
    kind = "sequence" if isinstance(tree, list | tuple) else "record"
    return kind, [(key, outline(child, describe)) for key, child in children.items()]
