"""An estimate of a model's energy, from counted operations: eq. 22-23 of the SU-YOLO paper."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from uwkernels.backends import backend
from uwkernels.copying import plain_copy
from uwkernels.counting import Counter, Tally
from uwkernels.freezing.frozen import Frozen
from uwkernels.ops.checks import check_tensor

MAC_PJ, ADD_PJ = 4.6, 0.9  # the paper's figures for a 45 nm chip
# The methods that clear a neuron's state: SpikingJelly's and most others', snnTorch's, Sinabs'.
RESET_METHODS = ("reset", "reset_mem", "reset_state", "reset_states")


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


def _layer(name: str, tally: Tally, calls: int) -> LayerEnergy:
    if not tally.takes_spikes:
        return LayerEnergy(0.0, tally.distinct / calls, name, None)
    sops = tally.selected + tally.outputs  # eq. 23: charging a neuron is one more addition
    return LayerEnergy(sops / calls, 0.0, name, tally.selected / tally.dense)


class _NoFastPaths(TorchFunctionMode):
    """Under any such mode, PyTorch's transformer layers run their products one by one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


def _at_rest(model: nn.Module) -> nn.Module:
    """A copy in evaluation mode, whose neurons have forgotten every earlier input."""
    twin = plain_copy(model).eval()
    learned = [(parameter, parameter.clone()) for parameter in twin.parameters()]
    for module in twin.modules():
        held = {k: v for k, v in vars(module).items() if k not in ("_parameters", "_memories")}
        has_state = "_memories" in vars(module) or any(map(torch.is_tensor, tree_leaves(held)))
        methods = (getattr(module, name, None) for name in RESET_METHODS)
        if has_state and (reset := next(filter(_takes_nothing, methods), None)):
            reset()
    for parameter, value in learned:  # which a method called `reset` may have drawn anew
        parameter.copy_(value)
    return twin


def _takes_nothing(method: Any) -> bool:
    if not inspect.ismethod(method):
        return False
    parameters = inspect.signature(method).parameters.values()
    return all(p.default is not p.empty or str(p).startswith("*") for p in parameters)


def energy(model: nn.Module, inputs: Tensor | Iterable[Tensor]) -> Energy:
    """Estimates the energy of one call, on a copy of `model`: the mean, if `inputs` holds several.

    A convolution or matrix product whose input was only ever spikes costs additions (SOPs), and
    n of them for an integer spike of n. Any other costs multiply-adds (MACs).
    """
    if any(isinstance(module, Frozen) for module in model.modules()):
        raise ValueError("energy: expected the model itself, got a frozen snapshot of it")
    counter, calls = Counter(), 0
    # Inference mode would hand the counter whole layers, such as `linear`, undecomposed.
    with torch.inference_mode(False), torch.no_grad(), backend("reference"):
        for x in [inputs] if isinstance(inputs, Tensor) else inputs:
            check_tensor("energy", "each input", x)
            twin = _at_rest(model)
            counter.watch(twin)
            x = x.clone()  # the model may write into it, or it may come from inference mode
            with _NoFastPaths(), counter:
                twin(x)
            calls += 1
    if not calls:
        raise ValueError("energy: expected at least one input, got none")
    layers = tuple(_layer(name, tally, calls) for name, tally in counter.tallies.items())
    spiking = [tally for tally in counter.tallies.values() if tally.takes_spikes]
    rate = sum(t.selected for t in spiking) / sum(t.dense for t in spiking) if spiking else None
    return Energy(sum(x.sops for x in layers), sum(x.macs for x in layers), rate, layers)
