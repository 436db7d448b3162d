"""Finding out, on a CPU, whether a tensor holds spikes, or other small multiples of one unit."""

from typing import NamedTuple

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import as_grid, is_channels_last
from uwkernels.ops.packing import cpu
from uwkernels.ops.packing.registration import words_grid
from uwkernels.ops.spike_conv.cpu import kernel_shape

MOST_PLANES = 3  # as in csrc/cpu/core.h
_MOST_COST = 0.9  # of the sums by several digits, as a share of the dense convolution's


class Multiples(NamedTuple):
    planes: int  # that hold their binary digits; 0 if the input is no such thing, or too dense
    unit: float = 1.0


def split_into_planes(x: Tensor, planes: Tensor, shape: Geometry) -> Multiples:
    """Packs each binary digit of `x / unit` into a plane of `planes`."""
    last = is_channels_last(x)
    if x.dtype != torch.float32:  # whose rounding would hide what is a multiple
        if x[0, 0, :, 0].frac().any():  # spares most other input a whole pass
            return Multiples(0)
        grid = as_grid(x, last)
        return Multiples(int(cpu.pack(grid, last, words_grid(planes[0], grid))))
    grid = as_grid(x, last)
    if not (unit := native().guess_unit(grid)):
        return Multiples(0)
    count = native().pack_multiples(grid, last, unit, planes.view(len(planes), *grid.shape[:3], -1))
    if count > 1:
        is_plain = kernel_shape(shape) == shape and not shape.is_depthwise
        if not is_plain or native().relative_cost(planes[:count], shape) > _MOST_COST:
            return Multiples(0)
    return Multiples(count, unit)
