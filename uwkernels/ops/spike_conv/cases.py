from torch import Tensor

from uwkernels.ops.case import Case, eighths, with_gradients
from uwkernels.ops.neuron import if_neuron
from uwkernels.ops.spike_conv.linear import spike_linear
from uwkernels.ops.spike_conv.registration import spike_conv2d


def _convolved(x: Tensor) -> list[Tensor]:
    weight, bias = eighths(x, 128, 128, 3, 3), eighths(x, 128)
    return with_gradients(spike_conv2d(if_neuron(x)[0], weight, bias, padding=1), weight, bias)


def _multiplied(x: Tensor) -> list[Tensor]:
    weight = eighths(x, 64, 128)
    return with_gradients(spike_linear(if_neuron(x)[0].movedim(2, -1), weight), weight)


CASES = {"spike_conv2d": Case(_convolved), "spike_linear": Case(_multiplied)}
