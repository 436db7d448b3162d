"""SpikingJelly's IF, LIF, parametric LIF and integer neurons.

Those of `activation_based` (0.0.0.0.14 and 2.0) have a step mode. Those of `clock_driven`
(0.0.0.0.12 and 14) have the same names for single steps, and subclasses for sequences.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.nn.hooks import is_watched
from uwkernels.ops.layout import reshaped
from uwkernels.ops.neuron import rule as rules
from uwkernels.ops.neuron.functional import broadcasts_to, fire_in_kernel
from uwkernels.ops.neuron.rule import Constants, Rule

# For each surrogate's class: our shape, and from its alpha ours and the height.
_SURROGATES: dict[str, tuple[float, Callable[[float], tuple[float, float]]]] = {
    "Sigmoid": (rules.SIGMOID, lambda alpha: (alpha, alpha)),
    "ATan": (rules.ATAN, lambda alpha: (alpha, alpha / 2)),
    "Rect": (rules.RECTANGLE, lambda alpha: (alpha, alpha)),
    "PiecewiseQuadratic": (rules.TRIANGLE, lambda alpha: (alpha, alpha)),
    "SoftSign": (rules.FAST_SIGMOID, lambda alpha: (alpha, alpha / 2)),
    "SuperSpike": (rules.FAST_SIGMOID, lambda alpha: (1.0, alpha)),
}
_KINDS = ("IFNode", "LIFNode", "ParametricLIFNode")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


class Node:
    """What a neuron's class tells, which never changes, and what its attributes say now."""

    def __init__(self, module: Any) -> None:
        classes = [cls for cls in type(module).__mro__ if cls.__module__.startswith("spikingjelly")]
        names = {cls.__name__ for cls in classes}
        self.has_tau, self.learns_leak = "LIFNode" in names, "ParametricLIFNode" in names
        self.is_integer = "ILIFNode" in names
        self.is_clock_driven = any("clock_driven" in cls.__module__ for cls in classes)
        self.is_multi_step_class = any(name.startswith("MultiStep") for name in names)
        # In evaluation, those of `activation_based` 0.0.0.0.14 pass no gradient through spikes.
        self.trains_only = hasattr(type(module), "jit_hard_reset")

    def takes_steps(self, module: Any) -> bool:
        return self.is_multi_step_class if self.is_clock_driven else module.step_mode == "m"

    def keeps_all_potentials(self, module: Any) -> bool:
        return self.is_multi_step_class if self.is_clock_driven else bool(module.store_v_seq)

    def dynamics_obstacle(self, module: Any) -> str | None:
        """Why our kernels cannot fire as it does, whatever its gradient."""
        function, attributes = module._modules.get("surrogate_function"), vars(module)
        if function is None:
            return "its surrogate is not a module"
        if is_watched(function):
            return "its surrogate has a hook"
        if attributes.get("_neuron_precision") is not None:
            return "it has a precision of its own"
        if attributes.get("backend") == "lava":
            return "it runs on Lava"
        tau, reset = module.tau if self.has_tau else 2, module.v_reset
        if not (_is_number(tau) and (reset is None or _is_number(reset))):
            return "its reset or tau is not a single number"
        if self.is_integer and (reason := _integer_obstacle(module, function)):
            return reason
        return None if tau > 1 else "it needs tau > 1"

    def gradient_obstacle(self, module: Any) -> str | None:
        function = module._modules["surrogate_function"]
        name = type(function).__name__
        if self.is_integer:
            is_usual = (function.grad_min, function.grad_max) == (0, function.max_spike_count)
            return None if is_usual else "its gradient has a window of its own"
        if name not in _SURROGATES or not type(function).__module__.startswith("spikingjelly."):
            return f"its surrogate is {name}, not SpikingJelly's {', '.join(_SURROGATES)}"
        if not function.spiking:
            return "its surrogate is not in spiking mode"
        if not _is_number(function.alpha):
            return "its alpha is not a single number"
        return None if function.alpha > 0 else "it needs alpha > 0"

    def dynamics(self, module: Any) -> Constants:
        """Without its surrogate."""
        threshold, reset = module.v_threshold, module.v_reset
        tau = float(module.tau) if self.has_tau else 0.0
        leaks = module.w.float().sigmoid() if self.learns_leak else None
        decay_input, decay = leaks is None and not tau, 1.0
        decay_input = decay_input or module.decay_input
        if self.is_integer:
            multiplies = self.takes_steps(module)
        else:
            multiplies = self.is_clock_driven and not decay_input and not reset
        if multiplies:  # which means the same, and rounds differently
            tau, decay = 0.0, 1 - 1 / tau if tau else 1.0
            leaks = None if leaks is None else 1 - leaks
        elif leaks is not None:
            tau = rules.LEARNED_TAU
        rule = Rule(
            threshold=0.0 if isinstance(threshold, Tensor) else float(threshold),
            rest=float(reset or 0),
            soft_reset=float(reset is None),
            tau=tau,
            decay_input=1.0 if decay_input else 0.0,
            decay=decay,
            levels=float(module.surrogate_function.max_spike_count) if self.is_integer else 0.0,
            detach_reset=1.0 if module.detach_reset else 0.0,
        )
        return Constants(rule, threshold if isinstance(threshold, Tensor) else None, leaks)

    def constants(self, module: Any) -> Constants:
        constants, function = self.dynamics(module), module._modules["surrogate_function"]
        if self.is_integer:
            return constants
        shape, alpha_and_height = _SURROGATES[type(function).__name__]
        alpha, height = alpha_and_height(float(function.alpha))
        rule = constants.rule._replace(surrogate=shape, alpha=alpha, height=height)
        return Constants(rule, constants.thresholds, constants.leaks)


def _integer_obstacle(module: Any, function: Any) -> str | None:
    is_counter = type(function).__name__ == "MultiLevelSpikeCount" and function.spiking
    if not (is_counter and function.max_spike_count <= rules.MOST_LEVELS):
        return f"its surrogate does not count up to at most {rules.MOST_LEVELS} spikes"
    is_plain = module.v_reset is None and not module.decay_input and _is_number(module.v_threshold)
    return None if is_plain and module.v_threshold > 0 else "its constants are not I-LIF's"


def fits(constants: Constants, v: Any, currents: Tensor) -> bool:
    """Whether a neuron's potential and tensors suit these currents, which have steps."""
    step = currents.shape[1:]
    if not (v.shape == step if isinstance(v, Tensor) else _is_number(v)):
        return False
    return not constants.has_tensors or all(
        table is None or (table.device == currents.device and broadcasts_to(table, step))
        for table in constants[1:]
    )


class JellyNeuron(Accelerated):
    family = ("spikingjelly.BaseNode",)
    known = (
        *(f"spikingjelly.{prefix}{kind}" for prefix in ("", "MultiStep") for kind in _KINDS),
        "spikingjelly.ILIFNode",
    )
    effect = "all steps in one kernel"
    work = 32

    methods = ("_apply",)

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._node = Node(module)

    @staticmethod
    def obstacle(module: Any) -> str | None:
        node = Node(module)
        return node.dynamics_obstacle(module) or node.gradient_obstacle(module)

    def is_small(self, x: Any) -> bool:
        """Only a single step can be, and only where its own code would keep float32 potentials."""
        is_small = super().is_small(x) and x.dtype == torch.float32
        return is_small and not self._node.takes_steps(self.module)

    def run(self, x: Any) -> Any:
        module, node = self.module, self._node
        in_steps = node.takes_steps(module)
        if not suits_kernels(x) or x.ndim < 1 + in_steps:
            return NotImplemented
        if node.dynamics_obstacle(module) or node.gradient_obstacle(module):
            return NotImplemented
        if node.trains_only and not module.training and x.requires_grad:
            return NotImplemented
        # In the layout that the kernels left it in; `module.v` would make it contiguous.
        memories, constants = module._memories, node.constants(module)
        v, currents = memories.get("v"), x if in_steps else x.unsqueeze(0)
        if not fits(constants, v, currents):
            return NotImplemented
        if isinstance(v, Tensor):
            start = v.to(x.device, torch.float32).unsqueeze(0)
        elif v != constants.rule.rest:
            start = torch.full_like(currents[:1], v, dtype=torch.float32)
        else:
            start = None

        keeps_all = node.keeps_all_potentials(module)
        kept = currents.shape[0] if keeps_all else 1
        spikes, potentials = fire_in_kernel(currents, start, constants, kept)
        if keeps_all and in_steps:
            # Among the memories, it becomes contiguous only if someone reads it.
            module.v_seq = potentials if "v_seq" in memories else potentials.contiguous()
            potentials = potentials[-1:].clone()
        memories["v"] = reshaped(potentials, currents.shape[1:])
        if keeps_all and not in_steps and hasattr(module, "_append_v_seq"):
            module._append_v_seq(module.v)
        return spikes if in_steps else reshaped(spikes, x.shape)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        module = self.module
        if isinstance(vars(module).get("v_seq"), Tensor):
            module.v_seq = fn(module.v_seq)  # SpikingJelly 2.0 would leave it on the old device
        return type(module)._apply(module, fn)
