"""Nearest-neighbour upsampling that works on bits too."""

from torch import Tensor

from uwkernels.ops.checks import as_size
from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.library import capturable
from uwkernels.ops.packing.packed import PackedSpikes
from uwkernels.ops.packing.registration import check_form


def _repeat(x: Tensor, factor: int, height: int) -> Tensor:
    """Repeat along the dimension `height` and the next. An edge stays a view."""
    for dim in (height + 1, height):  # one by one, since a sum over both at once is slow
        sizes = [factor if other == dim + 1 else -1 for other in range(x.ndim + 1)]
        x = x.unsqueeze(dim + 1).expand(sizes).flatten(dim, dim + 1)
    return x


def _repeat_channels_last(x: Tensor, factor: int) -> Tensor:
    return _repeat(x.movedim(2, -1), factor, 2).movedim(-1, 2)


@capturable
def upsample_spikes[Form: (Tensor, PackedSpikes)](x: Form, factor: int) -> Form:
    """Repeat each pixel of a tensor, or packed spikes, of shape `[T, N, C, H, W]`."""
    check_form("upsample_spikes", x, maps=True)
    factor = as_size("upsample_spikes", "factor", factor)
    if isinstance(x, Tensor):
        return _repeat_channels_last(x, factor) if is_channels_last(x) else _repeat(x, factor, 3)
    edge = None if x.edge is None else _repeat_channels_last(x.edge, factor)
    return PackedSpikes(_repeat(x.words, factor, 2), x.channels, edge)
