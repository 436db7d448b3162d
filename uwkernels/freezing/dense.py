"""What `freeze` does for ordinary layers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from uwkernels.freezing.tracing import calls, is_private, layer, replace
from uwkernels.ops.dense_conv import reference
from uwkernels.ops.dense_conv.registration import accepts, dense_conv, suits
from uwkernels.ops.dense_conv.weights import arrange


def fold_batch_norms(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        norm = layer(node, nn.BatchNorm2d)
        if norm is None or norm.running_mean is None:
            continue
        source = node.args[0]
        conv = layer(source, nn.Conv2d)
        if conv is not None and is_private(source) and not source.args[0].meta.get("changed"):
            replace([node, source], fuse_conv_bn_eval(conv, norm), *source.args)


class DenseConv(nn.Module):
    """A 1x1 or 3x3 convolution padded by half its size, and perhaps SiLU, in one CPU kernel.

    `pixels`, the number of output pixels to expect, chooses the algorithm.
    """

    weight: Tensor
    bias: Tensor | None
    arranged: Tensor

    def __init__(
        self, weight: Tensor, bias: Tensor | None, stride: int, pixels: int, silu: bool
    ) -> None:
        super().__init__()
        self.stride, self.pixels, self.silu = stride, pixels, silu
        self.register_buffer("weight", weight.detach())
        self.register_buffer("bias", None if bias is None else bias.detach().contiguous())
        arranged = arrange(self.weight, stride, pixels)
        self.register_buffer("arranged", arranged, persistent=False)

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self.arranged = arrange(self.weight, self.stride, self.pixels)

    def forward(self, x: Tensor) -> Tensor:
        if accepts(x, arranged := self.arranged):
            return dense_conv(x, arranged, self.bias, self.stride, self.silu)
        return reference.dense_conv(x, self.weight, self.bias, self.stride, self.silu)


def own_silu(node: fx.Node) -> fx.Node | None:
    """The SiLU that alone reads this value."""
    user = next(iter(node.users), None)
    fuses = is_private(node) and (layer(user, nn.SiLU) is not None or calls(user, F.silu))
    return user if fuses else None


def fuse_dense_convs(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        conv = layer(node, nn.Conv2d)
        if conv is None or not suits(conv) or node.args[0].meta.get("changed"):
            continue
        silu, pixels = own_silu(node), node.meta["shape"].numel() // conv.out_channels
        fused = DenseConv(conv.weight, conv.bias, conv.stride[0], pixels, silu is not None)
        replace([node] if silu is None else [silu, node], fused, *node.args)


def prepare_dense_weights(graph: fx.GraphModule, dtype: torch.dtype) -> None:
    """Channels-last, and already in the dtype that autocast would otherwise cast to each call."""
    for module in graph.modules():
        if type(module) is nn.Conv2d:
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if dtype != torch.float32 and type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)
