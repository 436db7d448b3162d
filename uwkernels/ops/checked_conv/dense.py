"""Dense convolution of `[T, N, C, H, W]`, channels-last. Equal steps are convolved once."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.ops.dense_conv import depthwise
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import as_images, distinct_steps, in_layout
from uwkernels.ops.library import fake, operator
from uwkernels.ops.neuron.packed import fire_and_pack
from uwkernels.ops.packing.registration import new_words
from uwkernels.ops.spike_conv.backward import dense_gradient

FEW_ROWS = 256  # of a linear layer's input, which then do not repay arranging its weights


def is_small_product(size: torch.Size, shape: Geometry) -> bool:
    """Then a matrix product spares oneDNN's copy of the weights. With more rows it is slower."""
    single = shape.taps == shape.groups == 1 and shape.pad_h == shape.pad_w == 0
    return single and size[3:] == (1, 1) and size[0] * size[1] < FEW_ROWS


def _images(x: Tensor) -> Tensor:
    # Flattened as rows, so that the strides say channels-last even where a size is 1.
    return as_images(x).movedim(-1, 1)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        if is_small_product(x.shape, shape):
            return F.linear(x.flatten(2), weight.flatten(1), bias)[..., None, None]
        out = F.conv2d(_images(x), weight, bias, *shape.options)
    return in_layout(out.unflatten(0, x.shape[:2]), True)


def weight_gradient(grad: Tensor, x: Tensor, weight: Tensor, shape: Geometry) -> Tensor:
    if len(x := distinct_steps(x)) < len(grad):
        grad = grad.movedim(2, -1).sum(0, keepdim=True).movedim(-1, 2)
    if is_small_product(x.shape, shape):
        rows, inputs = grad.reshape(-1, shape.out_channels), x.reshape(-1, shape.in_channels)
        return (rows.T @ inputs).view(weight.shape)
    if depthwise.suits(x, shape):
        return depthwise.weight_gradient(as_images(grad), as_images(x), shape)
    return dense_gradient(_images(grad), _images(x), weight, shape, 1).contiguous()


@operator
def dense_fire(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    geometry: Sequence[int],
    rule: Sequence[float],
    steps: int,
    thresholds: Tensor | None = None,
    carried: Tensor | None = None,
) -> Tensor:
    """`fused_conv` with a rule, for input that is not spikes. It has one step, or `steps`."""
    sums = convolve(distinct_steps(x).to(weight.dtype), weight, None, Geometry(*geometry))
    return fire_and_pack(sums, scale, shift, shortcut, rule, steps, thresholds, carried)


@fake(dense_fire)
def _(
    x: Tensor, weight: Any, scale: Any, shift: Any, shortcut: Any, geometry: Sequence[int],
    rule: Any, steps: int, *firing: Any,
) -> Tensor:  # fmt: skip
    return new_words(x, (steps, *Geometry(*geometry).output_shape(x.movedim(2, -1))[1:]))
