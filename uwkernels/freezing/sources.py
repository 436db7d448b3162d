"""The graph pass that makes a layer event-driven where the graph proves that it is fed spikes."""

import copy
import operator
from typing import Any

import torch
from torch import fx, nn

from uwkernels.accelerating.recognising import origin
from uwkernels.accelerating.synapses import Conv
from uwkernels.freezing.adapters import BitPlanes, FlatConv, StepConv
from uwkernels.freezing.folding import fold_conv
from uwkernels.freezing.spiking import is_sum
from uwkernels.freezing.tracing import calls, layer, replace
from uwkernels.nn import IF, LIF, PerStep, SpikeConv2d
from uwkernels.ops.spike_conv.geometry import layer_geometry

_SELECTING_LAYERS = ("torch.Identity", "torch.MaxPool2d", "torch.Flatten", "spikingjelly.Flatten")
_SELECTING_CALLS = (
    *(torch.flatten, torch.reshape, torch.cat, torch.concat, torch.chunk, torch.split),
    *("flatten", "unflatten", "reshape", "contiguous", "permute", "transpose", "chunk", "split"),
    operator.getitem,
)


def _gives_spikes(node: Any, spikes: set[fx.Node]) -> bool:
    if node.meta.get("changed") or not node.args:
        return False
    first = node.args[0]
    if (module := layer(node)) is not None:
        inner = module.layer if type(module) is PerStep else module
        if isinstance(inner, nn.MaxPool2d) and inner.return_indices:
            return False
        return type(module) in (IF, LIF) or (origin(inner) in _SELECTING_LAYERS and first in spikes)
    if calls(node, *_SELECTING_CALLS):
        return spikes.issuperset(first if isinstance(first, list | tuple) else [first])
    if calls(node, operator.mul):  # SEW's AND
        return spikes.issuperset(node.args)
    return calls(node, operator.sub) and first == 1 and node.args[1] in spikes  # and its IAND


def _terms(node: Any, spikes: set[fx.Node]) -> list[fx.Node]:
    """The spike maps of which `node` is the sum; none if it is something else."""
    if node in spikes:
        return [node]
    if not is_sum(node) or node.meta.get("changed"):
        return []
    first, second = (_terms(term, spikes) for term in node.args)
    return first + second if first and second else []


def _spike_conv(source: Any, weight: torch.Tensor) -> SpikeConv2d:
    shape: Any = layer_geometry(source)
    conv = copy.copy(source)
    conv.__class__, conv._parameters = SpikeConv2d, {"bias": source.bias}
    conv.weight = nn.Parameter(weight, requires_grad=False)
    conv.stride, conv.padding, conv.dilation, conv.groups = shape.options
    conv.padding_mode = "zeros"  # a linear layer has none
    return conv


def _drop_unused_sums(node: Any) -> None:
    if is_sum(node) and not node.users:
        terms = node.args
        node.graph.erase_node(node)
        for term in terms:
            _drop_unused_sums(term)


def _use_steps(node: Any, conv: nn.Conv2d, terms: list[fx.Node], cpu: bool) -> None:
    source = node.args[0]
    if len(terms) == 1:
        replace([node], _spike_conv(conv, conv.weight), source)
    elif len(terms) in (2, 3) and cpu and conv.groups == 1:
        # A convolution is linear, so the high bits count through doubled weights.
        with node.graph.inserting_before(node):
            planes = replace([node.graph.node_copy(source)], BitPlanes(), *terms)
        replace([node], _spike_conv(conv, torch.cat([conv.weight, 2 * conv.weight], 1)), planes)
        _drop_unused_sums(source)


def use_spike_inputs(graph: fx.GraphModule, cpu: bool) -> None:
    spikes: set[fx.Node] = set()
    for node in list(graph.graph.nodes):
        if _gives_spikes(node, spikes):
            spikes.add(node)
        elif (step := layer(node, StepConv)) is not None and not Conv.obstacle(step.layer):
            _use_steps(node, step.layer, _terms(node.args[0], spikes), cpu)
        elif cpu and (plain := layer(node, nn.Linear, nn.Conv2d)) and node.args[0] in spikes:
            linear = type(plain) is nn.Linear
            if linear or (len(node.meta["shape"]) == 4 and not Conv.obstacle(plain)):
                conv = _spike_conv(plain, plain.weight[..., None, None] if linear else plain.weight)
                fused = fold_conv(conv, None, None, torch.float32)
                replace([node], FlatConv(fused, linear), *node.args)
