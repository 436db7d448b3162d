"""snnTorch's `Leaky`. It takes one step a call, and keeps its own charging and delayed reset."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.ops.neuron.registration import neuron
from uwkernels.ops.neuron.rule import Rule, make_rule

_SURROGATES = {"atan.<locals>.inner": "atan", "sigmoid.<locals>.inner": "sigmoid"}
_ABOVE_ZERO = torch.finfo(torch.float32).tiny  # it fires above its threshold, not at it


def _rule(function: Any) -> Rule | None:
    """That which fires on the potential's excess, with the gradient of this surrogate."""
    if getattr(function, "__module__", None) != "snntorch.surrogate":
        return None
    surrogate = _SURROGATES.get(getattr(function, "__qualname__", ""))
    alpha = function.__closure__[0].cell_contents if surrogate else None
    if surrogate is None or not isinstance(alpha, int | float) or alpha <= 0:
        return None
    return make_rule("Leaky", threshold=_ABOVE_ZERO, surrogate=surrogate, alpha=alpha)


class Leaky(Accelerated):
    family = ("snntorch.SpikingNeuron",)
    known = ("snntorch.Leaky",)
    effect = "firing and its gradient in one kernel each"

    methods = ("fire", "mem_reset")

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        # Worked out once, since a compiler could not follow it.
        self._surrogate, self._rule = module.spike_grad, list(_rule(module.spike_grad) or ())

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if _rule(module.spike_grad) is None:
            return "its surrogate is not snnTorch's atan or sigmoid"
        return "it quantises its state" if module.state_quant else None

    def _serves(self, mem: Tensor) -> bool:
        cell = self.module
        return suits_kernels(mem) and cell.spike_grad is self._surrogate and not cell.state_quant

    def fire(self, mem: Tensor) -> Tensor:
        cell = self.module
        if not self._serves(mem):
            return type(cell).fire(cell, mem)
        excess = (mem - cell.threshold).float().unsqueeze(0)
        return neuron(excess, None, self._rule, 0)[0].squeeze(0) * cell.graded_spikes_factor

    def mem_reset(self, mem: Tensor) -> Tensor:
        if not self._serves(mem):
            return type(self.module).mem_reset(self.module, mem)
        return (mem > self.module.threshold).float()
