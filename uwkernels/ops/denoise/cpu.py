"""The denoiser in C++."""

from torch import Tensor

from uwkernels.backends import native


def denoise(words: Tensor, channels: int, out: Tensor) -> None:
    """Both tensors are contiguous, of shape `[images, H, W, words]`."""
    native().denoise(words, channels, out)
