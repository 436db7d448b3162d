"""What `freeze` does for ordinary layers."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from uwkernels.freezing.tracing import calls, is_private, layer, replace
from uwkernels.ops import winograd


def fold_batch_norms(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        norm = layer(node, nn.BatchNorm2d)
        if norm is None or norm.running_mean is None:
            continue
        source = node.args[0]
        conv = layer(source, nn.Conv2d)
        if conv is not None and is_private(source) and not source.args[0].meta.get("changed"):
            replace([node, source], fuse_conv_bn_eval(conv, norm), *source.args)


class WinogradConv(nn.Module):
    """A 3x3 convolution, and perhaps SiLU, in a quarter of the multiplications on a CPU."""

    transformed: Tensor

    def __init__(self, conv: nn.Conv2d, silu: bool) -> None:
        super().__init__()
        self.conv, self.silu = conv, silu
        self.register_buffer("transformed", winograd.transform_weight(conv.weight), False)

    def forward(self, x: Tensor) -> Tensor:
        if winograd.accepts(x, self.transformed):
            return winograd.conv3x3(x, self.transformed, self.conv.bias, self.silu)
        return F.silu(self.conv(x)) if self.silu else self.conv(x)


def use_winograd(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        conv = layer(node, nn.Conv2d)
        if conv is None or not winograd.suits(conv) or node.args[0].meta.get("changed"):
            continue
        shape = node.meta["shape"]
        # The transformed weights are four times as large, which small maps do not repay.
        if math.prod(shape) // conv.out_channels < 256:
            continue
        user = next(iter(node.users), None)
        silu = is_private(node) and (layer(user, nn.SiLU) is not None or calls(user, F.silu))
        replace([user, node] if user and silu else [node], WinogradConv(conv, silu), *node.args)


def prepare_dense_weights(graph: fx.GraphModule, dtype: torch.dtype) -> None:
    """Channels-last, and already in the dtype that autocast would otherwise cast to each call."""
    for module in graph.modules():
        if type(module) is nn.Conv2d:
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if dtype != torch.float32 and type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)
