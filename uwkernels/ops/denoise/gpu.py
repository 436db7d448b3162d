"""The denoiser in CUDA C++."""

from torch import Tensor

from uwkernels.ops import cuda

_COLUMNS = 26  # of a warp's 32: the other six are the halo of three passes
_ROWS = 18
_WARPS = 2


def denoise(words: Tensor, channels: int, out: Tensor) -> None:
    images, height, width, count = words.shape
    vector = next(n for n in (4, 2, 1) if count % n == 0 and words.data_ptr() % (4 * n) == 0)
    warps = -(-width // _COLUMNS) * (count // vector)
    grid = (-(-warps // _WARPS), -(-height // _ROWS), images)
    cuda.launch(f"denoise_{vector}", grid, (32, _WARPS), words, out, *words.shape, channels, _ROWS)
