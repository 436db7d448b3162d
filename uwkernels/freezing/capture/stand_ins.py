"""Neurons and norms that we know, written in the few operations that the passes fuse."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels import ops
from uwkernels.accelerating import jelly
from uwkernels.accelerating.declaring import Declaration, DeclaredNeuron, declaration_of
from uwkernels.accelerating.recognising import origin
from uwkernels.accelerating.survey import kind_of_layer
from uwkernels.accelerating.wavelet import WaveletConv
from uwkernels.backends import uses_reference
from uwkernels.freezing.program.layer import Neuron, norm_tables
from uwkernels.freezing.runtime.operations import fire, scale_shift
from uwkernels.nn import SeBN, WTConv2d
from uwkernels.ops.library import without_interception
from uwkernels.ops.neuron.rule import Constants, Rule


def _fire_sequence(
    op: str, x: Tensor, v: Tensor | None, constants: Constants, all_potentials: bool = False
) -> tuple[Tensor, Tensor]:
    spikes, potentials = fire(x, v, Neuron.of(constants), all_potentials)
    return _normalised(spikes, constants.rule), potentials


def _fire_from_rest(op: str, x: Tensor, constants: Constants) -> Tensor:
    return _fire_sequence(op, x, None, constants)[0]


def _normalised(spikes: Tensor, rule: Rule) -> Tensor:
    return spikes / rule.levels if rule.normalize else spikes


def _our_neuron(neuron: nn.Module, x: Tensor) -> Any:
    """One without a memory is plain arithmetic, on any shape."""
    rule, thresholds, _ = neuron.constants()  # type: ignore[operator]
    if neuron.has_memory or not x.is_floating_point():
        return type(neuron).forward(neuron, x)
    if thresholds is not None or rule.threshold != 1:
        x = x / (rule.threshold if thresholds is None else thresholds)
    return _normalised(x.clamp(0, rule.levels).round(), rule)


def _declared_neuron(module: nn.Module, declaration: Declaration, x: Tensor) -> Any:
    if not (x.is_floating_point() and x.ndim and x.numel()):
        return NotImplemented
    if declaration.neuron.has_memory:
        int(x.shape[0])  # so that another number of steps is recorded, and verified, anew
    with torch._C.DisableTorchFunction(), without_interception():
        declaration.verify(module, x)
    return _our_neuron(declaration.neuron, x)


def _sebn_and_fire(
    x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, training: bool, momentum: float,
    eps: float, n: float, rule: Rule | None = None, shortcut: Tensor | None = None,
    repeat: int = 1, packed: bool = False,
) -> Any:  # fmt: skip
    if training or mean is None or var is None:
        return NotImplemented
    y = scale_shift(x, *norm_tables(mean, var, weight, bias, eps, n))
    if rule is None:
        return y
    y = y if shortcut is None else y + shortcut
    y = y.expand(repeat, *[-1] * (y.ndim - 1)) if repeat > 1 else y
    spikes = _fire_from_rest("sebn", y, Constants(rule))
    return ops.pack_spikes(spikes) if packed and not uses_reference(x) else spikes


def _spike_linear(spikes: Any, weight: Tensor, bias: Tensor | None = None) -> Any:
    if isinstance(spikes, Tensor):
        rows = spikes.reshape(1, -1, spikes.shape[-1], 1, 1)
        out = ops.spike_conv2d(rows, weight[:, :, None, None], bias)
        return out.reshape(*spikes.shape[:-1], len(weight))
    rows = ops.unpack_spikes(spikes, weight.dtype).movedim(2, -1)
    return torch.nn.functional.linear(rows, weight, bias).movedim(-1, 2)


# For our own functions, by name.
FOR_OPS: dict[str, Callable[..., Any]] = {
    "fire_from_rest": _fire_from_rest,
    "fire_sequence": _fire_sequence,
    "sebn_and_fire": _sebn_and_fire,
    "spike_linear": _spike_linear,
}


def stand_in_for(module: nn.Module) -> Callable[[Tensor], Any] | None:
    """What takes the place of its `forward` on one tensor, and may return `NotImplemented`."""
    kind = kind_of_layer(module)
    if (declaration := declaration_of(module)) is not None:
        is_trusted = origin(module) is not None and DeclaredNeuron.obstacle(module) is None
        return partial(_declared_neuron, module, declaration) if is_trusted else None
    if origin(module) == "uwkernels.ILIF":
        return partial(_our_neuron, module)
    if kind is jelly.JellyNeuron and origin(module) in kind.known:
        return None if neuron_obstacle(module) else partial(_jelly_neuron, module)
    if kind is WaveletConv and not isinstance(module, WTConv2d):
        is_published = origin(module) is not None and kind.obstacle(module) is None
        return partial(_wavelet_conv, module) if is_published else None
    if origin(module) == "spikingjelly.BatchNormThroughTime2d" and module.step_mode == "m":
        return partial(_norm_for_each_step, module)
    if not isinstance(module, SeBN) and describes_its_forward(module, "scale_and_shift"):
        return partial(_norm, module)
    return None


def describes_its_forward(module: nn.Module, method: str) -> bool:
    """Whether it has this method, from the class that wrote its `forward` or from a later one."""
    classes = type(module).__mro__
    owners = [
        next((at for at, cls in enumerate(classes) if name in vars(cls)), None)
        for name in (method, "forward")
    ]
    return None not in owners and owners[0] <= owners[1] and "forward" not in vars(module)  # type: ignore[operator]


def neuron_obstacle(node: Any) -> str | None:
    """Why one of SpikingJelly's known neurons must be recorded step by step."""
    facts = jelly.Node(node)
    if (reason := facts.dynamics_obstacle(node)) or facts.is_integer:
        return reason
    # A surrogate shapes only the gradient, whatever its class, as long as it fires from 0 up.
    excess = torch.tensor([-9, -1e-6, 0, 1e-6, 0.6, 1.6, 9])
    try:
        fires_plainly = torch.equal(node.surrogate_function.forward(excess), (excess >= 0).float())
    except (RuntimeError, TypeError):
        fires_plainly = False
    return None if fires_plainly else "its surrogate does not give plain spikes"


def _jelly_neuron(node: Any, x: Tensor) -> Any:
    facts, v = jelly.Node(node), node._memories.get("v")
    in_steps, constants = facts.takes_steps(node), facts.dynamics(node)
    if not x.is_floating_point() or x.ndim < 1 + in_steps:
        return NotImplemented
    currents = x if in_steps else x.unsqueeze(0)
    if not jelly.fits(constants, v, currents):
        return NotImplemented
    neuron, keeps_all = Neuron.of(constants), facts.keeps_all_potentials(node)
    if not isinstance(v, Tensor):
        is_at_rest = v == neuron.rest
        v = (
            None
            if is_at_rest
            else torch.full(currents.shape[1:], v, dtype=x.dtype, device=x.device)
        )
    spikes, potentials = fire(currents, v, neuron)
    if keeps_all and in_steps:  # apart, so that the first call is fused if nothing reads these
        node.v_seq = fire(currents, v, neuron, True)[1]
    node.v = potentials
    if keeps_all and not in_steps and hasattr(node, "_append_v_seq"):
        node._append_v_seq(potentials)
    return spikes if in_steps else spikes.squeeze(0)


def _wavelet_conv(module: Any, x: Tensor) -> Any:
    return WTConv2d.forward(module, x) if x.ndim == 4 else NotImplemented


def _norm_for_each_step(module: Any, x: Tensor) -> Any:
    norms = list(module.bn_list)
    if any(norm.running_mean is None for norm in norms):
        return NotImplemented
    rows = [norm_tables(m.running_mean, m.running_var, m.weight, m.bias, m.eps) for m in norms]
    return scale_shift(x, *map(torch.stack, zip(*rows, strict=True)))


def _norm(module: Any, x: Tensor) -> Any:
    return scale_shift(x, *module.scale_and_shift()) if x.ndim == 5 else NotImplemented
