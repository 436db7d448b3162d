"""Neurons. They keep no state: every call is a whole sequence from rest."""

from typing import Any

from torch import Tensor, nn

from uwkernels.ops.neuron.registration import fire_from_rest
from uwkernels.ops.neuron.rule import Rule, make_rule


class IF(nn.Module):
    """Currents `[T, ...]` to spikes. The options are those of `ops.if_neuron`."""

    def __init__(
        self,
        threshold: float = 1.0,
        reset: float | None = 0.0,
        surrogate: str = "sigmoid",
        alpha: float | None = None,
        detach_reset: bool = False,
    ) -> None:
        super().__init__()
        # Not `self.reset`, which SpikingJelly's `reset_net` would try to call.
        self.threshold, self.v_reset = threshold, reset
        self.surrogate, self.alpha, self.detach_reset = surrogate, alpha, detach_reset
        self.rule()  # a bad option fails here, not in the first call

    def _options(self) -> dict[str, Any]:
        names = ("threshold", "surrogate", "alpha", "detach_reset")
        return {name: getattr(self, name) for name in names} | {"reset": self.v_reset}

    def rule(self) -> Rule:
        return make_rule(type(self).__name__, **self._options())

    def forward(self, x: Tensor) -> Tensor:
        return fire_from_rest(type(self).__name__, x, self.rule())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())


class LIF(IF):
    """`IF` with a leak. The options are those of `ops.lif_neuron`."""

    def __init__(self, tau: float = 2.0, decay_input: bool = True, **options: Any) -> None:
        make_rule("LIF", tau=tau)  # a bad one fails here, before it is kept
        self.tau, self.decay_input = tau, decay_input
        super().__init__(**options)

    def _options(self) -> dict[str, Any]:
        return {"tau": self.tau, "decay_input": self.decay_input} | super()._options()
