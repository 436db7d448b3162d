"""Finding out, on a CPU, whether a tensor holds spikes or sums of up to three of them."""

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.layout import as_grid, is_channels_last
from uwkernels.ops.packing import cpu
from uwkernels.ops.packing.registration import words_grid

_MOST_BITS = 0.7  # set in both planes together, for each element; past this, dense work is less


def _pack(x: Tensor, words: Tensor) -> bool:
    last = is_channels_last(x)
    grid = as_grid(x, last)
    return cpu.pack(grid, last, words_grid(words, grid))


def split_into_planes(x: Tensor, planes: Tensor) -> int:
    """Pack the low and high bit of each value. Returns how many planes hold `x`, or 0."""
    if x[0, 0, :, 0].frac().any():  # spares most other input a whole pass
        return 0
    if _pack(x, planes[0]):
        return 1
    if x.dtype != torch.float32:  # the planes' results would each be rounded
        return 0
    part = torch.ge(x, 2, out=torch.empty_like(x))
    _pack(part, planes[1])
    if not _pack(torch.sub(x, part, alpha=2, out=part), planes[0]):
        return 0
    bits = 2 * native().firing_rate(planes, x.shape[2])
    return 2 if bits < _MOST_BITS else 0
