"""The ops. Time comes first: `[T, N, C, H, W]`."""

from uwkernels.ops.wavelet import haar_dwt, haar_idwt, wavelet_conv2d

__all__ = ["haar_dwt", "haar_idwt", "wavelet_conv2d"]
