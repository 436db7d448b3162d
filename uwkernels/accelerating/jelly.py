"""SpikingJelly's IF, LIF and parametric LIF neurons, as in versions 0.0.0.0.14 and 2.0."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.accelerating.strides import reshaped
from uwkernels.nn.hooks import is_watched
from uwkernels.ops.neuron.registration import neuron
from uwkernels.ops.neuron.rule import make_rule

_SURROGATES = {"Sigmoid": "sigmoid", "ATan": "atan"}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _is_a(node: Any, name: str) -> bool:
    return any(cls.__name__ == name for cls in type(node).__mro__)


def options(node: Any) -> dict[str, Any]:
    """Those of `make_rule`, without a parametric neuron's time constant."""
    function = node.surrogate_function
    return {
        "tau": node.tau if _is_a(node, "LIFNode") else None,
        "decay_input": getattr(node, "decay_input", True),
        "threshold": node.v_threshold,
        "reset": node.v_reset,
        "surrogate": _SURROGATES[type(function).__name__],
        "alpha": function.alpha,
        "detach_reset": node.detach_reset,
    }


def learned_leak(node: Any) -> Tensor | None:
    """A parametric neuron's `1 / tau`."""
    return node.w.float().sigmoid() if _is_a(node, "ParametricLIFNode") else None


def time_constant(node: Any) -> float:
    """Its present one; 0 for no leak."""
    leak = learned_leak(node)
    if leak is not None:
        return leak.reciprocal().item()
    return float(node.tau) if _is_a(node, "LIFNode") else 0.0


def dynamics_obstacle(node: Any) -> str | None:
    """Why our kernels cannot fire as it does, whatever its gradient."""
    if is_watched(node.surrogate_function):
        return "its surrogate has a hook"
    if getattr(node, "_neuron_precision", None) is not None:
        return "it has a precision of its own"
    tau = node.tau if _is_a(node, "LIFNode") else 2
    many_taus = _is_a(node, "ParametricLIFNode") and node.w.ndim > 0
    if many_taus or not (_is_number(tau) and (node.v_reset is None or _is_number(node.v_reset))):
        return "its reset or tau is not a single number"
    return None if tau > 1 else "it needs tau > 1"


class JellyNeuron(Accelerated):
    family = ("spikingjelly.BaseNode",)
    known = ("spikingjelly.IFNode", "spikingjelly.LIFNode", "spikingjelly.ParametricLIFNode")
    effect = "all steps in one kernel"

    methods = ("_apply",)

    @staticmethod
    def obstacle(module: Any) -> str | None:
        function = module.surrogate_function
        name = type(function).__name__
        if name not in _SURROGATES or not type(function).__module__.startswith("spikingjelly."):
            return f"its surrogate is {name}, not SpikingJelly's Sigmoid or ATan"
        if not function.spiking:
            return "its surrogate is not in spiking mode"
        if reason := dynamics_obstacle(module):
            return reason
        if not (_is_number(module.v_threshold) and _is_number(function.alpha)):
            return "its threshold or alpha is not a single number"
        return None if function.alpha > 0 else "it needs alpha > 0"

    def run(self, x: Any) -> Any:
        node = self.module
        if not self._serves(x):
            return NotImplemented
        if node.step_mode == "m":
            return self._fire(x, bool(node.store_v_seq))
        spikes = reshaped(self._fire(x.unsqueeze(0), False), x.shape)
        if node.store_v_seq and hasattr(node, "_append_v_seq"):
            node._append_v_seq(node.v)
        return spikes

    def _potential(self) -> Any:
        """In the layout that the kernels left it in; `module.v` would make it contiguous."""
        return self.module._memories.get("v")

    def _serves(self, x: Any) -> bool:
        node, v = self.module, self._potential()
        if not suits_kernels(x) or x.ndim < 1 + (node.step_mode == "m") or self.obstacle(node):
            return False
        # In evaluation, version 0.0.0.0.14 passes no gradient through these spikes.
        if hasattr(node, "jit_hard_reset") and not node.training and x.requires_grad:
            return False
        shape = x.shape[1:] if node.step_mode == "m" else x.shape
        return v.shape == shape if isinstance(v, Tensor) else _is_number(v)

    def _fire(self, x: Tensor, keep_all: bool) -> Tensor:
        node, v = self.module, self._potential()
        rule = make_rule(type(node).__name__, **options(node))
        if isinstance(v, Tensor):
            start = v.to(x.device, torch.float32).unsqueeze(0)
        elif v != rule.rest:
            start = torch.full_like(x[:1], v, dtype=torch.float32)
        else:
            start = None
        kept = x.shape[0] if keep_all else 1
        spikes, potentials = neuron(x, start, list(rule), kept, learned_leak(node))
        if keep_all:
            node.v_seq, potentials = potentials.contiguous(), potentials[-1:].clone()
        node.v = reshaped(potentials, x.shape[1:])
        return spikes

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        node = self.module
        if isinstance(vars(node).get("v_seq"), Tensor):
            node.v_seq = fn(node.v_seq)  # SpikingJelly 2.0 would leave it on the old device
        return type(node)._apply(node, fn)
