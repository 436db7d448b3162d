"""Fusing a first, dense convolution into the neurons that it drives."""

from typing import Any

import torch
from torch import fx, nn

from uwkernels.freezing.adapters import DenseFire
from uwkernels.freezing.folding import fold_encoder
from uwkernels.freezing.layers import PackedNeuron
from uwkernels.freezing.tracing import calls, is_private, layer, replace
from uwkernels.ops.encoder.registration import suits
from uwkernels.ops.spike_conv.geometry import layer_geometry


def fuse_encoders(graph: fx.GraphModule, dtype: torch.dtype) -> None:
    for node in list(graph.graph.nodes):
        if (last := layer(node, DenseFire, PackedNeuron)) is None or node.args[1] is not None:
            continue
        if type(last) is PackedNeuron:
            _fuse_repeated(node, last, dtype)
        elif suits(last.geometry):
            fused = fold_encoder(last.weight, None, last.geometry, last, None)
            replace([node], fused, node.args[0])


def _fuse_repeated(node: fx.Node, neuron: Any, dtype: torch.dtype) -> None:
    """A convolution of images, `unsqueeze(0)`, and the neuron."""
    step: Any = node.args[0]
    if not (calls(step, "unsqueeze") and step.args[1:] == (0,) and is_private(step)):
        return
    source = step.args[0]
    conv = layer(source, nn.Conv2d)
    if conv is None or not is_private(source) or source.args[0].meta.get("changed"):
        return
    if (shape := layer_geometry(conv)) is not None and suits(shape):
        fused = fold_encoder(conv.weight.to(dtype), conv.bias, shape, neuron, neuron.repeat or 1)
        replace([node, step, source], fused, source.args[0])
