"""The graph pass for spiking layers: fuse conv, norm and neuron, and keep the spikes packed."""

import operator
from typing import Any

import torch
from torch import fx, nn

from uwkernels import ops
from uwkernels.freezing.adapters import BitPlanes, StepConv
from uwkernels.freezing.folding import fold_conv, fold_dense, fold_neuron, is_norm
from uwkernels.freezing.layers import FusedConv, SeparableMaxPool
from uwkernels.freezing.tracing import calls, is_private, layer, replace
from uwkernels.nn import IF, LIF, PerStep, SpikeConv2d, SpikeDenoiser
from uwkernels.ops.spike_conv.geometry import layer_geometry


def fuse_spiking_layers(graph: fx.GraphModule, dtype: torch.dtype) -> None:
    for node in list(graph.graph.nodes):
        wrapper = layer(node, PerStep)
        if wrapper is not None and (sizes := _square_window(wrapper.layer)):
            replace([node], SeparableMaxPool(*sizes), *node.args)
    # Backwards, so that a neuron claims its norm and convolution before they are fused alone.
    packed: set[fx.Node] = set()
    for node in reversed(graph.graph.nodes):
        if _is_maps(node) and (layer(node, IF, LIF) is not None or _is_linear(node)):
            fused = _fuse(node, dtype)
            if fused is not None and layer(fused).rule is not None:
                packed.add(fused)
    for node in list(graph.graph.nodes):
        if layer(node, BitPlanes) is not None:
            packed.add(node)
        elif any(source in packed for source in node.all_input_nodes):
            _carry_bits(node, packed, dtype)


def _square_window(pool: nn.Module) -> Any:
    if type(pool) is not nn.MaxPool2d or pool.dilation != 1 or pool.ceil_mode:
        return None
    sizes = pool.kernel_size, pool.stride, pool.padding
    return sizes if all(isinstance(n, int) for n in sizes) else None


def _is_maps(node: Any) -> bool:
    """A `[T, N, C, H, W]` tensor that nothing changes in place."""
    meta = node.meta if isinstance(node, fx.Node) else {}
    return len(meta.get("shape", ())) == 5 and not meta.get("changed")


def _is_linear(node: Any) -> bool:
    return layer(node, SpikeConv2d) is not None or is_norm(layer(node))


def _fuse(last: fx.Node, dtype: torch.dtype) -> fx.Node | None:
    """Fuse the longest part of conv, norm, shortcut, repeat, neuron that ends in `last`."""
    chain: list[fx.Node] = []
    node: Any = last

    def take(source: Any = None) -> None:
        nonlocal node
        chain.append(node)
        node = node.args[0] if source is None else source

    def available() -> bool:
        # The fused node reads its input later than this one did.
        return (node is last or is_private(node)) and all(map(_is_maps, node.all_input_nodes))

    def take_layer(*kinds: type) -> Any:
        module = layer(node, *kinds)
        if module is None or not available():
            return None
        take()
        return module

    neuron = take_layer(IF, LIF)
    repeat = shortcut = None
    if neuron is not None and _is_repeat(node) and available():
        repeat = node.args[1]
        take()
    if neuron is not None and is_sum(node) and available():
        main, shortcut = sorted(node.args, key=lambda term: not _is_linear(term))
        take(main)
    norm = take_layer() if is_norm(layer(node)) else None
    conv = take_layer(SpikeConv2d) if repeat is None else None
    if conv is not None:
        return replace(chain, fold_conv(conv, norm, neuron, dtype), node, shortcut)
    step = layer(node, StepConv) if neuron is not None and repeat is None else None
    if step is not None and layer_geometry(step.layer) is not None and take_layer(StepConv):
        return replace(chain, fold_dense(step.layer, norm, neuron, dtype), node, shortcut)
    if neuron is not None:
        return replace(chain, fold_neuron(norm, neuron, repeat), node, shortcut)
    return None


def _is_repeat(node: fx.Node) -> bool:
    """`x.expand(T, -1, -1, -1, -1)` of a single step."""
    if not calls(node, "expand") or node.args[2:] != (-1,) * 4:
        return False
    source, steps = node.args[:2]
    return isinstance(steps, int) and steps > 0 and source.meta["shape"][0] == 1  # type: ignore[union-attr]


def is_sum(node: fx.Node) -> bool:
    if not calls(node, operator.add, torch.add) or node.kwargs or node.args[0] is node.args[1]:
        return False
    return all(_is_maps(term) and term.meta["shape"] == node.meta["shape"] for term in node.args)  # type: ignore[union-attr]


def _carry_bits(node: fx.Node, packed: set[fx.Node], dtype: torch.dtype) -> None:
    """Let `node` work on the bits that reach it if it can, and unpack them for it if not."""
    floats = [source for source in node.all_input_nodes if source in packed]
    if layer(node, FusedConv) is not None:
        floats = [source for source in floats if source in node.args[1:]]
    elif set(node.all_input_nodes) <= packed and (rewritten := _on_bits(node)) is not None:
        packed.add(rewritten)
        return
    for source in floats:
        with node.graph.inserting_before(node):
            unpacked = node.graph.call_function(ops.unpack_spikes, (source, dtype))
        node.replace_input_with(source, unpacked)


def _on_bits(node: Any) -> fx.Node | None:
    """The node that does `node`'s work from bits to bits, if there is one."""
    if node.meta.get("changed"):
        return None
    if layer(node, SpikeDenoiser, SeparableMaxPool, nn.Identity) is not None:
        return node
    if (wrapper := layer(node, PerStep)) is not None and (factor := _whole_factor(wrapper.layer)):
        return _redirect(node, ops.upsample_spikes, node.args[0], factor)
    if calls(node, operator.getitem):
        return node if _is_maps(node) and not _is_maps(node.args[0]) else None
    if calls(node, ops.spike_denoise, ops.concat_channels, ops.upsample_spikes):
        return node

    # The parts of a split are views, and would no longer see each other's changes.
    splits = calls(node, torch.chunk, torch.split, "chunk", "split", ops.split_channels)
    parts = list(node.users)
    if splits and not all(calls(part, operator.getitem) and _is_maps(part) for part in parts):
        return None
    if calls(node, ops.split_channels):
        return node
    arguments = (*node.args, *node.kwargs.values())
    if splits and len(arguments) == 3 and arguments[2] in (2, -3) and set(node.kwargs) <= {"dim"}:
        channels = torch.empty(node.args[0].meta["shape"][2], device="meta")
        cut = getattr(channels, node.target if node.op == "call_method" else node.target.__name__)
        sizes = [len(part) for part in cut(arguments[1])]
        return _redirect(node, ops.split_channels, node.args[0], sizes)
    if calls(node, torch.cat, torch.concat) and node.args and arguments[1:] in ((2,), (-3,)):
        return _redirect(node, ops.concat_channels, node.args[0])
    return None


def _redirect(node: fx.Node, function: Any, *arguments: Any) -> fx.Node:
    node.op, node.target, node.args, node.kwargs = "call_function", function, arguments, {}
    return node


def _whole_factor(module: nn.Module) -> int | None:
    """That of nearest-neighbour upsampling."""
    factor = (
        module.scale_factor if type(module) is nn.Upsample and module.mode == "nearest" else None
    )
    return int(factor) if isinstance(factor, float) and factor % 1 == 0 else None
