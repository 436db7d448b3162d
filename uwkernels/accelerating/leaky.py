"""snnTorch's `Leaky`. It takes one step a call, and keeps its own charging and delayed reset."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.accelerating.swapping import Accelerated, suits_kernels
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

    threshold: Tensor
    graded_spikes_factor: Tensor

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if _rule(module.spike_grad) is None:
            return "its surrogate is not snnTorch's atan or sigmoid"
        return "it quantises its state" if module.state_quant else None

    def _prepare(self) -> None:
        self._firing = self.spike_grad, list(_rule(self.spike_grad) or ())

    def _serves(self, mem: Tensor) -> bool:
        return suits_kernels(mem) and self.spike_grad is self._firing[0] and not self.state_quant

    def fire(self, mem: Tensor) -> Tensor:
        if not self._serves(mem):
            return super().fire(mem)  # type: ignore[misc]
        excess = (mem - self.threshold).float().unsqueeze(0)
        return neuron(excess, None, self._firing[1], 0)[0].squeeze(0) * self.graded_spikes_factor

    def mem_reset(self, mem: Tensor) -> Tensor:
        if not self._serves(mem):
            return super().mem_reset(mem)  # type: ignore[misc]
        return (mem > self.threshold).float()
