"""Packing in C++. Spikes and words are grids, as `layout.as_grid` makes them."""

from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.packing.encoding import ENCODINGS


def pack(spikes: Tensor, channels_last: bool, words: Tensor) -> bool:
    """Returns whether every value was 0 or 1."""
    return native().pack(spikes, channels_last, *ENCODINGS[spikes.dtype], words)


def unpack(words: Tensor, channels_last: bool, spikes: Tensor) -> None:
    native().unpack(spikes, channels_last, ENCODINGS[spikes.dtype][0], words)
