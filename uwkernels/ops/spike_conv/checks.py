"""The spike convolution's argument checks, which frozen layers make too."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uwkernels.ops.checks import as_pair, as_size, check_device, check_float, check_operand
from uwkernels.ops.geometry import Geometry, named_padding
from uwkernels.ops.packing import PackedSpikes
from uwkernels.ops.packing.registration import check_spikes
from uwkernels.ops.remembering import remembered

Size = int | tuple[int, int]


def make_geometry(
    weight: Tensor, stride: Size, padding: Size | str, dilation: Size, groups: int
) -> Geometry:
    op = "spike_conv2d"
    check_float(op, "weight", weight)
    if weight.ndim not in (4, 5) or weight.numel() == 0:
        raise ValueError(
            f"{op}: expected a weight of shape [out, in / groups, kh, kw], with or without a "
            f"leading T, got {list(weight.shape)}"
        )
    out_channels, group_in, kernel_h, kernel_w = weight.shape[-4:]
    groups = as_size(op, "groups", groups)
    if out_channels % groups:
        raise ValueError(f"{op}: expected groups that divide {out_channels} outputs, got {groups}")
    strides, dilations = as_pair(op, "stride", stride, 1), as_pair(op, "dilation", dilation, 1)
    if isinstance(padding, str) and padding in ("valid", "same"):
        sides = named_padding(padding, (kernel_h, kernel_w), dilations)
        if sides is None or (padding == "same" and strides != (1, 1)):
            raise ValueError(f'{op}: expected stride 1 and an odd window for padding="same"')
        padding = sides
    return Geometry(
        group_in * groups, out_channels, kernel_h, kernel_w, *strides,
        *as_pair(op, "padding", padding, 0), *dilations, groups,  # type: ignore[arg-type]
    )  # fmt: skip


@remembered
def checked_geometry(
    op: str,
    spikes: Tensor | PackedSpikes,
    weight: Tensor,
    bias: Tensor | None,
    options: tuple[Any, ...],
) -> Geometry:
    """`options` are the stride, padding, dilation and groups."""
    shape = make_geometry(weight, *options)
    check_input(spikes, weight, shape)
    steps = spikes.shape[0]
    if weight.ndim == 5 and weight.shape[0] != steps:
        raise ValueError(f"{op}: expected weights for {steps} steps, got {weight.shape[0]}")
    if bias is not None:
        check_float(op, "bias", bias)
        size = (steps, shape.out_channels)
        check_operand(op, "bias", bias, size if bias.ndim == 2 else size[1:], weight.device)
    return shape


def check_input(spikes: Tensor | PackedSpikes, weight: Tensor, shape: Geometry) -> None:
    op = "spike_conv2d"
    check_spikes(op, spikes, maps=True)
    check_device(op, "weight", weight, spikes.device)
    check_maps(op, spikes.shape, shape)


def check_maps(op: str, size: Sequence[int], shape: Geometry) -> None:
    channels, height, width = size[2:]
    if channels != shape.in_channels:
        raise ValueError(f"{op}: expected {shape.in_channels} input channels, got {channels}")
    least_h = max(1, shape.dilation_h * (shape.kernel_h - 1) + 1 - 2 * shape.pad_h)
    least_w = max(1, shape.dilation_w * (shape.kernel_w - 1) + 1 - 2 * shape.pad_w)
    if height < least_h or width < least_w:
        raise ValueError(
            f"{op}: expected maps of at least {least_h}x{least_w}, got {height}x{width}"
        )
