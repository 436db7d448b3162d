"""The ops as modules."""

from uwkernels.nn.wavelet import WTConv2d

__all__ = ["WTConv2d"]
