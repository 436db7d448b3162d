"""snnTorch's `Leaky`. It takes one step a call, and resets in the step after a spike."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.ops.layout import reshaped
from uwkernels.ops.neuron import rule as rules
from uwkernels.ops.neuron.functional import broadcasts_to, fire_in_kernel
from uwkernels.ops.neuron.rule import Constants, Rule, with_surrogate

_SURROGATES = {f"{name}.<locals>.inner": name for name in ("atan", "sigmoid", "fast_sigmoid")}
_RESETS = {
    "_base_sub": Rule(strict=1.0, soft_reset=1.0, reset_time=rules.AT_THE_NEXT_STEP),
    "_base_zero": Rule(strict=1.0, reset_time=rules.AT_THE_NEXT_STEP),
    "_base_int": Rule(strict=1.0, reset_time=rules.NEVER),
}


def _rule(cell: Any) -> Rule | None:
    """None for a surrogate that we lack."""
    function = cell.spike_grad
    if getattr(function, "__module__", None) != "snntorch.surrogate":
        return None
    surrogate = _SURROGATES.get(getattr(function, "__qualname__", ""))
    alpha = function.__closure__[0].cell_contents if surrogate else None
    if surrogate is None or not isinstance(alpha, int | float) or alpha <= 0:
        return None
    return with_surrogate("Leaky", _RESETS[cell.state_function.__name__], surrogate, alpha)


def _step_obstacle(cell: Any) -> str | None:
    if cell.state_quant:
        return "it quantises its state"
    return "its neurons inhibit each other" if cell.inhibition else None


class Leaky(Accelerated):
    family = ("snntorch.SpikingNeuron",)
    known = ("snntorch.Leaky",)
    effect = "each step in one kernel"
    work = 3

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        # Worked out once, since a compiler could not follow it.
        self._surrogate, self._rule = module.spike_grad, _rule(module)

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if getattr(module.state_function, "__name__", None) not in _RESETS:
            return "it has a state function of its own"
        if _rule(module) is None:
            return "its surrogate is not snnTorch's atan, sigmoid or fast_sigmoid"
        return _step_obstacle(module)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.run(*args) if len(args) in (1, 2) and not kwargs else NotImplemented

    def run(self, x: Any, mem: Any = None) -> Any:
        cell, rule = self.module, self._rule
        if rule is None or cell.spike_grad is not self._surrogate or _step_obstacle(cell):
            return NotImplemented
        if (
            not suits_kernels(x)
            or x.dtype != torch.float32
            or (mem is not None and cell.init_hidden)
        ):
            return NotImplemented
        mem = cell._buffers.get("mem") if mem is None else mem
        threshold, beta, factor = cell.threshold, cell.beta, cell.graded_spikes_factor
        if not all(_is_operand(each, x) for each in (mem, threshold, beta)):
            return NotImplemented
        if not (broadcasts_to(threshold, x.shape) and broadcasts_to(beta, x.shape)):
            return NotImplemented

        mem = mem if mem.shape == x.shape else torch.zeros_like(x)
        constants = Constants(rule, threshold, beta.clamp(0, 1))
        outputs = fire_in_kernel(x.unsqueeze(0), mem.float().unsqueeze(0), constants, 1)
        spikes, after = (reshaped(each, x.shape) for each in outputs)
        fired_before = torch.gt(mem, threshold).float()
        if not cell.reset_delay and rule.reset_time != rules.NEVER:
            after = after - (spikes - fired_before) * (threshold if rule.soft_reset else after)
        cell._buffers["mem"], vars(cell)["reset"] = after, fired_before
        spikes = spikes if _is_one(factor) else spikes * factor
        return spikes if cell.init_hidden and not cell.output else (spikes, after)


def _is_operand(value: Any, x: Tensor) -> bool:
    return isinstance(value, Tensor) and value.device == x.device and value.dtype != torch.float64


def _is_one(factor: Tensor) -> bool:
    """Only where asking is quicker than multiplying."""
    can_ask = factor.is_cpu and not factor.requires_grad and not torch.compiler.is_compiling()
    return can_ask and factor.ndim == 0 and factor.item() == 1
