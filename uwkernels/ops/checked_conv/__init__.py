from uwkernels.ops.checked_conv.registration import checked_conv2d

__all__ = ["checked_conv2d"]
