"""A convolution's shape, and the merging of groups that are too narrow for a kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Geometry(NamedTuple):
    """All integers, so that an op takes it as one list. csrc/cpu/patches.h has the same order."""

    in_channels: int
    out_channels: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    groups: int

    @property
    def taps(self) -> int:
        return self.kernel_h * self.kernel_w

    @property
    def group_in(self) -> int:
        return self.in_channels // self.groups

    @property
    def group_out(self) -> int:
        return self.out_channels // self.groups

    @property
    def is_depthwise(self) -> bool:
        return self.in_channels == self.out_channels == self.groups

    @property
    def options(self) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int], int]:
        """Stride, padding, dilation and groups, as `F.conv2d` takes them."""
        return (
            (self.stride_h, self.stride_w),
            (self.pad_h, self.pad_w),
            (self.dilation_h, self.dilation_w),
            self.groups,
        )

    def output_shape(self, words: Tensor) -> tuple[int, int, int, int, int]:
        steps, images, height, width, _ = words.shape
        spare_h = height + 2 * self.pad_h - self.dilation_h * (self.kernel_h - 1) - 1
        spare_w = width + 2 * self.pad_w - self.dilation_w * (self.kernel_w - 1) - 1
        rows, columns = spare_h // self.stride_h + 1, spare_w // self.stride_w + 1
        return steps, images, self.out_channels, rows, columns

    def merged(self, in_multiple: int, out_multiple: int) -> "Geometry":
        """With as few groups joined as make each one's widths multiples of these, or else all."""
        for joined in range(1, self.groups):
            misfit = self.group_in * joined % in_multiple, self.group_out * joined % out_multiple
            if self.groups % joined == 0 and not any(misfit):
                return self._replace(groups=self.groups // joined)
        return self._replace(groups=1)


def named_padding(name: str, kernel: Sequence[int], dilation: Sequence[int]) -> Any:
    """That of "valid" or "same", if it is alike on both sides."""
    reach = [d * (k - 1) * (name == "same") for k, d in zip(kernel, dilation, strict=True)]
    return None if any(n % 2 for n in reach) else (reach[0] // 2, reach[1] // 2)


def layer_geometry(layer: Any) -> Geometry | None:
    """That of a `Linear`, or of a convolution that pads both sides alike with zeros.

    A `Conv1d` works on maps of one row.
    """
    outputs, inputs, *kernel = layer.weight.shape
    if not kernel:
        return Geometry(inputs, outputs, 1, 1, 1, 1, 0, 0, 1, 1, 1)
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    if len(kernel) == 1:
        kernel, stride, dilation = [1, *kernel], (1, *stride), (1, *dilation)
        padding = padding if isinstance(padding, str) else (0, *padding)
    if isinstance(padding, str):
        padding = named_padding(padding, kernel, dilation)
    if padding is None or layer.padding_mode != "zeros":
        return None
    options = *stride, *padding, *dilation, layer.groups
    return Geometry(inputs * layer.groups, outputs, *kernel, *options)  # type: ignore[call-arg]


def own_blocks(weight: Tensor, shape: Geometry, merged: Geometry) -> Tensor:
    """Of merged weights `[S, out, in, kh, kw]`, a view of those that the real groups own.

    Its shape is `[S, merged groups, joined, group out, group in, kh, kw]`.
    """
    joined = shape.groups // merged.groups
    blocks = weight.unflatten(2, (joined, -1)).unflatten(1, (merged.groups, joined, -1))
    return torch.diagonal(blocks, dim1=2, dim2=4).movedim(-1, 2)


def merge_groups(weight: Tensor, shape: Geometry, merged: Geometry) -> Tensor:
    """Block-diagonal weights that give the same result with the merged groups."""
    if merged.groups == shape.groups:
        return weight
    wide = weight.new_zeros(*weight.shape[:2], merged.group_in, *weight.shape[3:])
    blocks = own_blocks(wide, shape, merged)
    blocks.copy_(weight.reshape(blocks.shape))
    return wide
