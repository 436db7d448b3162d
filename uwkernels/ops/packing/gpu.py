"""Packing in CUDA C++. The functions are those of cpu.py."""

from torch import Tensor

from uwkernels.ops import cuda
from uwkernels.ops.packing.encoding import ENCODINGS
from uwkernels.ops.sizes import ceil_div

_THREADS = 256
_ROWS = 4  # positions for each thread of a `rows` kernel; kRowsPerThread in kernels.cuh
_SPAN = 4  # and of a `planes` kernel


def _aligned(spikes: Tensor, dim: int, length: int) -> bool:
    """Whether the contiguous dimension `dim` can be read in aligned pieces of this length."""
    others = [spikes.stride(d) for d in range(4) if d != dim and spikes.shape[d] > 1]
    sizes = (spikes.shape[dim], spikes.data_ptr() // spikes.itemsize, *others)
    return all(n % length == 0 for n in sizes)


def _run(verb: str, spikes: Tensor, channels_last: bool, words: Tensor) -> None:
    steps, images, positions, count = words.shape
    if channels_last and _aligned(spikes, 3, 8):
        across = min(4 * count, 32)
        kind, block = "rows", (across, _THREADS // across)
        grid = (ceil_div(positions, block[1] * _ROWS), ceil_div(4 * count, across), steps)
    else:
        kind, span = (
            ("planes", _SPAN) if not channels_last and _aligned(spikes, 2, _SPAN) else ("any", 1)
        )
        together = min(count & -count, 8)  # a block writes whole sectors of words
        block = (_THREADS // together, together)
        grid = (ceil_div(images * positions, block[0] * span), count // together, steps)
    cuda.launch(
        f"{verb}_{kind}_{spikes.itemsize}", grid, block, words,
        spikes, *spikes.shape, *spikes.stride(), *ENCODINGS[spikes.dtype],
    )  # fmt: skip


def pack(spikes: Tensor, channels_last: bool, words: Tensor) -> bool:
    """A value that is not 0 or 1 trips an assertion on the device, so the host need not wait."""
    if spikes.numel():
        _run("pack", spikes, channels_last, words)
    return True


def unpack(words: Tensor, channels_last: bool, spikes: Tensor) -> None:
    if spikes.numel():
        _run("unpack", spikes, channels_last, words)
