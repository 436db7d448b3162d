"""The denoiser in CUDA C++."""

from torch import Tensor

from uwkernels.ops import cuda
from uwkernels.ops.sizes import ceil_div

_COLUMNS = 26  # of a warp's 32: the other six are the halo of three passes
_ROWS = 18


def denoise(words: Tensor, channels: int, out: Tensor) -> None:
    images, height, width, count = words.shape
    vector = next(n for n in (2, 1) if count % n == 0 and words.data_ptr() % (4 * n) == 0)
    bundles = count // vector
    warps = min(bundles, 4)  # those of a block read the same cache lines
    grid = (ceil_div(width, _COLUMNS) * ceil_div(bundles, warps), ceil_div(height, _ROWS), images)
    cuda.launch(f"denoise_{vector}", grid, (32, warps), words, out, *words.shape, channels, _ROWS)
