"""What `freeze` does for ordinary layers."""

import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from uwkernels.freezing.tracing import is_private, layer, replace


def fold_batch_norms(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        norm = layer(node, nn.BatchNorm2d)
        if norm is None or norm.running_mean is None:
            continue
        source = node.args[0]
        conv = layer(source, nn.Conv2d)
        if conv is not None and is_private(source) and not source.args[0].meta.get("changed"):
            replace([node, source], fuse_conv_bn_eval(conv, norm), *source.args)


def prepare_dense_weights(graph: fx.GraphModule, dtype: torch.dtype) -> None:
    """Channels-last, and already in the dtype that autocast would otherwise cast to each call."""
    for module in graph.modules():
        if type(module) is nn.Conv2d:
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if dtype != torch.float32 and type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)
