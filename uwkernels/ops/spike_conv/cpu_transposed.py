"""The input's gradient in C++. oneDNN has no Winograd, and faults its output in page by page."""

import torch
from torch import Tensor

from uwkernels.backends import has_wide_vectors, native
from uwkernels.ops.dense_conv.weights import to_winograd_points
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.sizes import ceil_div
from uwkernels.ops.transposing import made_contiguous


def suits(grad: Tensor, shape: Geometry) -> bool:
    """PyTorch's kernels are the faster in bfloat16, for a few channels, and where many of our taps
    would meet no output, as on small maps without padding."""
    if shape.in_channels < 8:
        return False
    height, width = grad.shape[3:]
    rims = shape.kernel_h - 1 - 2 * shape.pad_h, shape.kernel_w - 1 - 2 * shape.pad_w
    if (height + rims[0] / shape.stride_h) * (
        width + rims[1] / shape.stride_w
    ) > 1.3 * height * width:
        return False
    floats = grad.is_cpu and grad.dtype == torch.float32 and has_wide_vectors()
    return floats and shape.groups == 1 and shape.stride_h * shape.stride_w <= 16


def _repays_winograd(out: Tensor, shape: Geometry) -> bool:
    images, height, width, _ = out.shape
    tiles = images * ceil_div(height, 4) * ceil_div(width, 4)
    return (
        shape[2:10] == (3, 3, 1, 1, 1, 1, 1, 1)
        and shape.in_channels % 16 == shape.out_channels % 16 == 0
        and 9 * images * height * width > 36 * (1.5 * tiles + 100)  # the weights cost 100 tiles
    )


def input_gradient(grad: Tensor, weight: Tensor, shape: Geometry, out: Tensor) -> None:
    """Fill `out`, which is channels-last. `weight` has a leading dimension of 1 or T."""
    arranged = grad.new_empty(shape.taps, ceil_div(shape.in_channels, 16), shape.out_channels, 16)
    rows = grad.movedim(2, -1)
    rows = rows if rows.stride(4) == 1 else made_contiguous(rows)
    sets = len(weight)
    for given, weights, found in zip(
        rows.chunk(sets), weight.float(), out.movedim(2, -1).chunk(sets), strict=True
    ):
        given, found = given.flatten(0, 1), found.flatten(0, 1)
        native().arrange_transposed(weights.contiguous(), arranged)
        if _repays_winograd(found, shape):
            native().winograd_conv(given, to_winograd_points(arranged, True), None, False, found)
        else:
            native().transposed_conv(given, arranged, shape, found)
