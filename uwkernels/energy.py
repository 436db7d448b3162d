"""An estimate of a model's energy, from counted operations: eq. 22-23 of the SU-YOLO paper."""

import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from uwkernels.backends import backend
from uwkernels.freezing.frozen import Frozen
from uwkernels.ops.checks import check_tensor

MAC_PJ, ADD_PJ = 4.6, 0.9  # the paper's figures for a 45 nm chip

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm)  # of their last two arguments


@dataclass(frozen=True)
class Cost:
    """The operations in one call of the model."""

    sops: float
    macs: float

    @property
    def strict_mj(self) -> float:
        return (self.sops * ADD_PJ + self.macs * MAC_PJ) * 1e-9

    @property
    def paper_mj(self) -> float:
        """The paper calls eq. 22's multiply-adds FLOPs, and halves them."""
        return (self.sops * ADD_PJ + self.macs / 2 * MAC_PJ) * 1e-9


@dataclass(frozen=True)
class LayerEnergy(Cost):
    name: str
    firing_rate: float | None  # of the input; None if that is not spikes


@dataclass(frozen=True)
class Energy(Cost):
    """The totals, and the layers in the order in which they ran. Prints as a table."""

    firing_rate: float | None  # over the layers that take spikes, weighted by their operations
    layers: tuple[LayerEnergy, ...]

    def __str__(self) -> str:
        rows = [("layer", "firing rate", "M SOPs", "M MACs", "paper mJ", "strict mJ")]
        total = LayerEnergy(self.sops, self.macs, "total", self.firing_rate)
        for row in (*self.layers, total):
            rate = "-" if row.firing_rate is None else f"{row.firing_rate:.1%}"
            counts = f"{row.sops / 1e6:.3f}", f"{row.macs / 1e6:.3f}"
            rows.append((row.name, rate, *counts, f"{row.paper_mj:.5f}", f"{row.strict_mj:.5f}"))
        width = max(len(row[0]) for row in rows)
        lines = [name.ljust(width) + "".join(f"{x:>12}" for x in rest) for name, *rest in rows]
        note = f"Energy is an estimate: {ADD_PJ} pJ a SOP and {MAC_PJ} pJ a MAC"
        return "\n".join([*lines, f"{note}; the paper's convention halves the MACs."])


@dataclass
class _Tally:
    dense: int = 0  # eq. 22
    selected: float = 0.0  # the part of `dense` whose input is a spike
    outputs: int = 0
    spikes: bool = True

    def add(self, dense: int, outputs: int, inputs: list[Tensor]) -> None:
        self.dense += dense
        self.outputs += outputs
        spikes = next((x for x in inputs if ((x == 0) | (x == 1)).all()), None)
        if spikes is None:
            self.spikes = False
        else:
            self.selected += dense * int(spikes.count_nonzero()) / spikes.numel()

    def layer(self, name: str, calls: int) -> LayerEnergy:
        if not self.spikes:
            return LayerEnergy(0.0, self.dense / calls, name, None)
        sops = self.selected + self.outputs  # eq. 23: charging a neuron is one more addition
        return LayerEnergy(sops / calls, 0.0, name, self.selected / self.dense)


def _memory(x: Tensor) -> int:
    """The same for a tensor and its views."""
    return x.untyped_storage().data_ptr()


class _Counter(TorchDispatchMode):
    """Sees every convolution and matrix product, whichever module or function asked for it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.tallies: dict[str, _Tally] = {}
        self.weights = set(map(_memory, model.parameters()))
        self.rectified: Tensor | None = None  # the latest ReLU's output
        self.running: list[tuple[str, int]] = []  # each module's name and operations so far

    def enter(self, name: str, *_: Any) -> None:
        self.running.append((name, 0))

    def leave(self, *_: Any) -> None:
        self.running.pop()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = op(*args, **kwargs or {})
        if op.overloadpacket in (_aten.relu, _aten.relu_):
            self.rectified = out
        elif op.overloadpacket is _aten.convolution:
            x, weight, transposed = args[0], args[1], args[6]
            self._count((x if transposed else out).numel() * math.prod(weight.shape[1:]), out, [x])
        elif op.overloadpacket in _PRODUCTS:
            inputs = [x for x in args[-2:] if _memory(x) not in self.weights]
            self._count(out.numel() * args[-2].shape[-1], out, inputs)
        return out

    def _count(self, dense: int, out: Tensor, inputs: list[Tensor]) -> None:
        if self.rectified is not None and not self.rectified.any():  # dead, not a silent neuron
            inputs = [x for x in inputs if _memory(x) != _memory(self.rectified)]
        if dense:
            name, before = self.running.pop()
            self.running.append((name, before + 1))
            key = f"{name} #{before + 1}" if before else name
            self.tallies.setdefault(key, _Tally()).add(dense, out.numel(), inputs)


@contextmanager
def _watched(model: nn.Module, counter: _Counter) -> Iterator[None]:
    """In evaluation mode, with no fused kernel that would hide a product from `counter`."""
    with ExitStack() as stack:
        for name, module in model.named_modules():
            stack.callback(setattr, module, "training", module.training)
            enter = functools.partial(counter.enter, name or type(model).__name__)
            stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
            stack.enter_context(module.register_forward_hook(counter.leave))
        model.eval()
        mha = torch.backends.mha
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        stack.callback(_rest, model)
        # Inference mode would hand the counter whole layers, such as `linear`, undecomposed.
        stack.enter_context(torch.inference_mode(False))
        with torch.no_grad(), backend("reference"), sdpa_kernel(SDPBackend.MATH):
            yield


def _rest(model: nn.Module) -> None:
    for module in model.modules():
        if callable(reset := getattr(module, "reset", None)):
            reset()


def energy(model: nn.Module, inputs: Tensor | Iterable[Tensor]) -> Energy:
    """Runs `model`, and estimates the energy of one call: the mean, if `inputs` holds several.

    A convolution or matrix product whose input was only ever 0 or 1 costs additions (SOPs). Any
    other costs multiply-adds (MACs).
    """
    if any(isinstance(module, Frozen) for module in model.modules()):
        raise ValueError("energy: expected the model itself, got a frozen snapshot of it")
    counter, calls = _Counter(model), 0
    with _watched(model, counter):
        for x in [inputs] if isinstance(inputs, Tensor) else inputs:
            check_tensor("energy", "each input", x)
            _rest(model)
            x = x.clone()  # the model may write into it, or it may come from inference mode
            with counter:
                model(x)
            calls += 1
    if not calls:
        raise ValueError("energy: expected at least one input, got none")
    layers = tuple(tally.layer(name, calls) for name, tally in counter.tallies.items())
    spiking = [tally for tally in counter.tallies.values() if tally.spikes]
    rate = sum(t.selected for t in spiking) / sum(t.dense for t in spiking) if spiking else None
    return Energy(sum(x.sops for x in layers), sum(x.macs for x in layers), rate, layers)
