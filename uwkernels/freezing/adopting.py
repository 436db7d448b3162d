"""The graph pass that puts our layers in the place of SpikingJelly's, for the others to fuse."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, fx, nn

from uwkernels.accelerating import jelly
from uwkernels.accelerating.recognising import origin
from uwkernels.freezing.adapters import Affine, StepConv
from uwkernels.freezing.tracing import calls, layer, replace
from uwkernels.nn import IF, LIF, PerStep
from uwkernels.nn.hooks import has_hooks
from uwkernels.ops.sebn.reference import scale_and_shift

_PLAIN = {
    f"{package}.{kind.__name__}": kind
    for package in ("spikingjelly", "torch")
    for kind in (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.Linear)
}
_DROPOUTS = ("spikingjelly.Dropout", "spikingjelly.Dropout2d", "torch.Dropout", "torch.Dropout2d")


def adopt_layers(graph: fx.GraphModule) -> None:
    called = [graph.get_submodule(n.target) for n in graph.graph.find_nodes(op="call_module")]
    uses = Counter(part for module in called for part in module.modules())
    for node in list(graph.graph.nodes):
        module = layer(node)
        if module is None or len(node.args) != 1 or any(map(has_hooks, module.modules())):
            continue
        if origin(module) in jelly.JellyNeuron.known:
            # A second call would start from the potential that the first has left.
            chain = _neuron(module) if uses[module] == 1 else None
        else:
            chain = _stateless(module)
        if chain is not None:
            _expand(node, chain)


def _expand(node: fx.Node, chain: list[nn.Module]) -> None:
    value: Any = node.args[0]
    for module in chain:
        with node.graph.inserting_before(node):
            part = node.graph.node_copy(node)
        value = replace([part], module, value)
    node.replace_all_uses_with(value)
    node.graph.erase_node(node)


def _neuron(node: Any) -> list[nn.Module] | None:
    if node.step_mode != "m" or jelly.JellyNeuron.obstacle(node):
        return None
    options, leak = jelly.options(node), jelly.learned_leak(node)
    if isinstance(node.v, Tensor) or node.v != (node.v_reset or 0):  # it does not start from rest
        return None
    if leak is not None:
        options["tau"] = leak.reciprocal().item()
    if options["tau"] is None:
        del options["tau"], options["decay_input"]
        return [IF(**options)]
    return [LIF(**options)] if options["tau"] > 1 else None


def _stateless(module: Any) -> list[nn.Module] | None:
    name, chain = origin(module), []
    if name in _DROPOUTS:
        return []
    if name == "spikingjelly.SeqToANNContainer":
        chain = [_per_step(part) for part in module]
    elif name in ("spikingjelly.ThresholdDependentBatchNorm2d", "spikingjelly.BatchNorm2d"):
        chain = [_norm([module]) if module.step_mode == "m" else _plain(module)]
    elif name == "spikingjelly.TemporalEffectiveBatchNorm2d":
        chain = [_norm([module], module.scale[:, None])]
    elif name == "spikingjelly.BatchNormThroughTime2d" and module.step_mode == "m":
        chain = [_norm(list(module.bn_list))]
    elif name in _PLAIN and type(module) is not _PLAIN[name]:
        steps = name.startswith("spikingjelly.") and module.step_mode == "m"
        chain = [_per_step(module) if steps else _plain(module)]
    known = [part for part in chain if part is not None]
    return known if known and len(known) == len(chain) else None


def _plain(module: nn.Module) -> Any:
    """The PyTorch layer that `module` applies to a step."""
    twin = copy.copy(module)
    twin.__class__ = _PLAIN[str(origin(module))]
    return twin


def _per_step(module: nn.Module) -> nn.Module | None:
    kind = _PLAIN.get(str(origin(module)))
    if kind is nn.BatchNorm2d:
        return _norm([module])
    if kind is nn.Conv2d:
        return StepConv(_plain(module))
    return PerStep(_plain(module)) if kind is nn.MaxPool2d and not module.return_indices else None


def _norm(steps: list[Any], factor: Tensor | float = 1.0) -> Affine | None:
    """From one batch norm for each step, or one for all."""
    rows = []
    for norm in steps:
        if norm.running_mean is None:
            return None
        mean, var = norm.running_mean.float(), norm.running_var.float()
        weight = torch.ones_like(mean) if norm.weight is None else norm.weight.float()
        bias = torch.zeros_like(mean) if norm.bias is None else norm.bias.float()
        rows.append(scale_and_shift(mean, var, weight, bias, 1, norm.eps))
    return Affine(*(torch.stack(table) * factor for table in zip(*rows, strict=True)))


def allow_any_strides(graph: fx.GraphModule) -> None:
    """Maps will be channels-last, which `view` may refuse and `reshape` does not."""
    for node in graph.graph.nodes:
        casts = node.kwargs or any(isinstance(argument, torch.dtype) for argument in node.args)
        if calls(node, "view", "view_as") and not casts and not node.meta.get("changed"):
            node.target = node.target.replace("view", "reshape")
