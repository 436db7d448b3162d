"""Packing in CUDA C++. The functions are those of cpu.py."""

from torch import Tensor

from uwkernels.ops import cuda
from uwkernels.ops.packing.encoding import ENCODINGS

_THREADS = 256
_ROWS = 4  # positions for each thread of a `rows` kernel; kRowsPerThread in kernels.cuh


def _run(verb: str, spikes: Tensor, channels_last: bool, words: Tensor) -> None:
    steps, images, positions, channels = spikes.shape
    aligned = all(n % 8 == 0 for n in (spikes.stride(0), spikes.stride(2), channels))
    if channels_last and aligned and spikes.data_ptr() % (8 * spikes.itemsize) == 0:
        across = min(4 * words.shape[3], 32)
        kind, block = "rows", (across, _THREADS // across)
        grid = (-(-positions // (block[1] * _ROWS)), -(-4 * words.shape[3] // across), steps)
    else:
        kind, block = "any", (_THREADS, 1)
        grid = (-(-images * positions // _THREADS), words.shape[3], steps)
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
