"""What a model's modules hold, to see what a run changes and to take that back."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_TORCHS_OWN = vars(nn.Module()).keys() - {"_buffers"}


class _Saved(NamedTuple):
    module: nn.Module
    holder: Any  # the module's attributes, or a list or dictionary among them
    items: dict[Any, Any]


def holders(module: nn.Module) -> list[Any]:
    attributes = vars(module)
    inner = (attributes[name] for name in attributes.keys() - _TORCHS_OWN)
    return [attributes, *(value for value in inner if isinstance(value, list | dict))]


def _items(holder: Any) -> dict[Any, Any]:
    return dict(holder.items() if isinstance(holder, dict) else enumerate(holder))


class Snapshot:
    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._saved = [_Saved(m, holder, _items(holder)) for m in modules for holder in holders(m)]
        held = (x for saved in self._saved for x in saved.items.values() if isinstance(x, Tensor))
        self._tensors = {id(x): (x, x.detach().clone(), x._version) for x in held}

    def changes(self) -> dict[nn.Module, list[Any]]:
        """The names, by module, of what has another value now."""
        changed: dict[nn.Module, list[Any]] = {}
        for module, holder, before in self._saved:
            now = _items(holder)
            for key in before.keys() | now.keys():
                if not self._is_same(before.get(key), now.get(key)):
                    changed.setdefault(module, []).append(key)
        return changed

    def _is_same(self, before: Any, now: Any) -> bool:
        if isinstance(before, Tensor) and isinstance(now, Tensor):
            _, value, version = self._tensors[id(before)]
            return (now is before and now._version == version) or are_equal(value, now)
        if isinstance(before, list | tuple) and isinstance(now, list | tuple):
            return len(before) == len(now)  # the items of a list that stays are compared apart
        return before is now or (
            isinstance(now, int | float | str) and type(now) is type(before) and now == before
        )

    def restore(self) -> None:
        for _, holder, items in self._saved:
            if isinstance(holder, list):
                holder[:] = items.values()
            else:
                for key in holder.keys() - items.keys():
                    del holder[key]
                holder.update(items)
        for key, (x, value, version) in self._tensors.items():
            if x._version != version:
                x.data = value.clone()  # it may have another shape by now
                self._tensors[key] = x, value, x._version


def are_equal(first: Tensor, second: Tensor) -> bool:
    """But for the last digits, in which a GPU's sums vary from run to run. NaN equals NaN."""
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    if not first.is_floating_point() or first.numel() == 0:
        return torch.equal(first, second)
    rounding = 16 * torch.finfo(first.dtype).eps * float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=rounding, equal_nan=True)
