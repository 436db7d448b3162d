"""Counting a model's convolutions and matrix products, and the spikes that feed them."""

import itertools
import math
import weakref
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm)  # of their last two arguments
# The most spikes that one value may stand for. More would take the levels of an image for spikes.
_MOST_WHOLE, _MOST_FRACTIONS = 64, 16


@dataclass
class Tally:
    """One layer's operations, over all calls."""

    dense: int = 0  # eq. 22 of the SU-YOLO paper
    distinct: int = 0  # the part of `dense` that repeats no other step's work
    selected: float = 0.0  # the additions that the spikes in its input ask for
    outputs: int = 0
    takes_spikes: bool = True


class Counter(TorchDispatchMode):
    """Sees every convolution and matrix product, whichever module or function asked for it."""

    def __init__(self) -> None:
        super().__init__()
        self.tallies: dict[str, Tally] = {}
        # Memory that holds what was made from the model's own tensors alone, or from no tensor.
        self._weights: weakref.WeakSet[Any] = weakref.WeakSet()
        self._constants: weakref.WeakSet[Any] = weakref.WeakSet()
        self._rectified: Tensor | None = None  # the latest ReLU's output
        self._running: list[tuple[str, int]] = []  # each module's name and operations so far
        self._done: set[tuple[Any, ...]] = set()  # the operands of this call's dense products

    def watch(self, model: nn.Module) -> None:
        """Prepares for one call of `model`, which keeps the hooks that this adds."""
        self._done.clear()
        self._running = [(type(model).__name__, 0)]
        for name, module in model.named_modules():
            own = *module.parameters(False), *module.buffers(False), *vars(module).values()
            self._weights.update(x.untyped_storage() for x in own if _is_dense(x))
            if name and not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(
                    lambda *_, name=name: self._running.append((name, 0)), prepend=True
                )
                module.register_forward_hook(self._leave)

    def _leave(self, *_: Any) -> None:
        self._running.pop()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = op(*args, **kwargs or {})
        if op.overloadpacket in (_aten.relu, _aten.relu_):
            self._rectified = out
        elif op.overloadpacket is _aten.convolution:
            x, weight, transposed = args[0], args[1], args[6]
            dense = (x if transposed else out).numel() * math.prod(weight.shape[1:])
            self._count(dense, out.numel(), x, weight)
        elif op.overloadpacket in _PRODUCTS:
            self._count(out.numel() * args[-2].shape[-1], out.numel(), *args[-2:])
        elif op.name().startswith("aten::_scaled_dot_product"):
            query, key, value = args[:3]
            scores, attended = math.prod(query.shape[:-1]) * key.shape[-2], out[0].numel()
            self._count(scores * query.shape[-1], scores, query, key)
            self._count(attended * key.shape[-2], attended, value)
        self._follow(tree_leaves((args, kwargs)), tree_leaves(out))
        return out

    def _follow(self, inputs: list[Any], outputs: list[Any]) -> None:
        """A pruned or binarised weight is made afresh in each call, and is a weight still."""
        read = [x.untyped_storage() for x in inputs if _is_dense(x)]
        is_fixed = all(memory in self._weights or memory in self._constants for memory in read)
        kind = self._weights if any(memory in self._weights for memory in read) else self._constants
        for memory in (x.untyped_storage() for x in outputs if _is_dense(x)):
            self._weights.discard(memory)
            self._constants.discard(memory)
            if is_fixed:
                kind.add(memory)

    def _count(self, dense: int, outputs: int, *operands: Tensor) -> None:
        if not dense:
            return
        name, before = self._running.pop()
        self._running.append((name, before + 1))
        tally = self.tallies.setdefault(f"{name} #{before + 1}" if before else name, Tally())
        tally.dense += dense
        tally.outputs += outputs
        inputs = [x for x in operands if x.untyped_storage() not in self._weights]
        # A recurrent layer's first input is the zeros that the model holds.
        candidates = inputs or [x for x in operands if not x.any()]
        rates = [rate for rate in map(self._spikes_per_element, candidates) if rate is not None]
        tally.selected += dense * min(rates, default=0)
        tally.takes_spikes &= bool(rates)
        if rates or len(inputs) != 1 or not inputs[0].any():
            tally.distinct += dense
        elif (key := tuple(map(_fingerprint, operands))) not in self._done:
            self._done.add(key)
            tally.distinct += dense // _repeats(inputs[0])

    def _spikes_per_element(self, x: Tensor) -> float | None:
        """An integer spike of n counts as n spikes. None for input that is not spikes."""
        latest = self._rectified
        if latest is not None and x.untyped_storage() is latest.untyped_storage() and not x.any():
            return None  # a dead ReLU, not a silent neuron
        x = x.double()
        if not bool((x >= 0).all()):
            return None
        if bool(((x == x.round()) & (x <= _MOST_WHOLE)).all()):
            return float(x.mean())
        counts = x / x[x > 0].min()
        is_count = ((counts - counts.round()).abs() < 1e-5) & (counts < _MOST_FRACTIONS + 0.5)
        return float(counts.round().mean()) if is_count.all() and not x.all() else None


def _is_dense(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout == torch.strided


def _fingerprint(x: Tensor) -> tuple[Any, ...]:
    values = x.flatten().float().cpu().contiguous()
    return x.shape, zlib.crc32(values.numpy().data), float(values.sum())


def _repeats(x: Tensor) -> int:
    """How many equal steps its first dimension holds, whether time or the batch comes first."""
    counts = (count for count in range(len(x), 1, -1) if len(x) % count == 0)
    for count, dim in itertools.product(counts, (0, 1)):
        steps = x.unflatten(0, (count, -1) if dim == 0 else (-1, count))
        if all(torch.equal(steps.select(dim, 0), step) for step in steps.unbind(dim)[1:]):
            return count
    return 1
