"""The wavelet ops as users call them, with their checks."""

from collections.abc import Sequence

from torch import Tensor

from uwkernels.backends import uses_reference
from uwkernels.ops.checks import (
    as_pair,
    as_size,
    check_float,
    check_list,
    check_operand,
    check_required,
)
from uwkernels.ops.library import capturable
from uwkernels.ops.wavelet import reference, registration
from uwkernels.ops.wavelet.layout import dense

_LARGEST_KERNEL = 9  # the kernels unroll their taps


def _check_images(op: str, name: str, x: Tensor) -> None:
    check_float(op, name, x, "N, C, H, W")
    if any(size == 0 for size in x.shape[1:]):
        raise ValueError(f"{op}: expected C, H and W of {name} to be positive, got {list(x.shape)}")


@capturable
def haar_dwt(x: Tensor) -> Tensor:
    """One level of the orthonormal Haar transform: `[N, C, H, W]` to `[N, 4C, H/2, W/2]`.

    Channel `c` becomes channels `4c` to `4c + 3`: PyWavelets' approximation, then its horizontal,
    vertical and diagonal details. An odd size gets a last row or column of zeros.
    """
    _check_images("haar_dwt", "x", x)
    if uses_reference(x):
        return dense(reference.haar_dwt(x), like=x)
    return registration.haar_dwt(x)


@capturable
def haar_idwt(bands: Tensor, output_size: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `haar_dwt`: `[N, 4C, H, W]` to `[N, C, 2H, 2W]`.

    Pass the original's height and width as `output_size` if either was odd.
    """
    op = "haar_idwt"
    _check_images(op, "bands", bands)
    if bands.shape[1] % 4:
        raise ValueError(f"{op}: expected a multiple of 4 channels, got {bands.shape[1]}")
    height, width = 2 * bands.shape[2], 2 * bands.shape[3]
    if output_size is not None:
        size = as_pair(op, "output_size", output_size, 1)
        if not (0 <= height - size[0] <= 1 and 0 <= width - size[1] <= 1):
            raise ValueError(
                f"{op}: expected output_size to be {(height, width)} or one less, got {size}"
            )
        height, width = size
    if uses_reference(bands):
        return dense(reference.haar_idwt(bands, height, width), like=bands)
    return registration.haar_idwt(bands, height, width)


def _checked_scale(
    x: Tensor, names: tuple[str, str], weight: Tensor, scale: Tensor | None, bands: int, size: int
) -> Tensor:
    """Checks one branch's filters, and returns their scale, which defaults to ones."""
    shape = (1, bands * x.shape[1], 1, 1)
    check_required("wavelet_conv2d", names[0], weight, (shape[1], 1, size, size), x.device)
    check_operand("wavelet_conv2d", names[1], scale, shape, x.device)
    return weight.new_ones(shape) if scale is None else scale


@capturable
def wavelet_conv2d(
    x: Tensor,
    weights: Sequence[Tensor],
    scales: Sequence[Tensor] | None = None,
    base_weight: Tensor | None = None,
    base_scale: Tensor | None = None,
    bias: Tensor | None = None,
    stride: int = 1,
) -> Tensor:
    """Filter the Haar bands of `x` at each level, transform back, and add a plain depthwise branch.

    Args:
        x: `[N, C, H, W]`. The result has its dtype and layout, under autocast too.
        weights: depthwise filters `[4C, 1, K, K]` for each level, finest first. K is odd.
        scales: a factor `[1, 4C, 1, 1]` for each level's filtered bands.
        base_weight: `[C, 1, K, K]`. Without it there is no base branch.
        base_scale: `[1, C, 1, 1]`. It multiplies the bias too.
        bias: `[C]`, part of the base branch.
        stride: keep every `stride`-th row and column of the result.
    """
    op = "wavelet_conv2d"
    _check_images(op, "x", x)
    check_list(op, "weights", weights)
    check_list(op, "scales", [] if scales is None else scales)
    if scales is not None and len(scales) != len(weights):
        raise ValueError(f"{op}: expected {len(weights)} scales, one a level, got {len(scales)}")
    stride = as_size(op, "stride", stride)
    if base_weight is None and (base_scale is not None or bias is not None):
        raise ValueError(f"{op}: expected a base_weight to go with base_scale or bias, got None")
    first = weights[0] if len(weights) else base_weight
    if first is None:
        raise ValueError(f"{op}: expected at least one level or a base_weight, got neither")
    check_float(op, "each weight", first, "channels, 1, K, K")
    size = first.shape[3]
    if size % 2 == 0:
        raise ValueError(f"{op}: expected an odd kernel size, got {size}")
    weights = list(weights)
    scales = [
        _checked_scale(
            x, (f"weights[{i}]", f"scales[{i}]"), w, None if scales is None else scales[i], 4, size
        )
        for i, w in enumerate(weights)
    ]
    if base_weight is not None:
        names = ("base_weight", "base_scale")
        base_scale = _checked_scale(x, names, base_weight, base_scale, 1, size)
        check_operand(op, "bias", bias, (x.shape[1],), x.device)
    levels = len(weights)
    if uses_reference(x) or not levels or size > _LARGEST_KERNEL:
        y = reference.wavelet_conv2d(x, weights, scales, base_weight, base_scale, bias, stride)
        return dense(y, like=x)
    if base_weight is not None and base_scale is not None:
        weights, scales = [*weights, base_weight], [*scales, base_scale]
    return registration.wavelet_conv2d(x, weights, scales, bias, levels, stride)
