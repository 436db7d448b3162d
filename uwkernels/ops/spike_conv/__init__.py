from uwkernels.ops.spike_conv.linear import spike_linear
from uwkernels.ops.spike_conv.registration import spike_conv2d

__all__ = ["spike_conv2d", "spike_linear"]
