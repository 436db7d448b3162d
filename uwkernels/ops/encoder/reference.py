"""The definition of the encoder."""

from torch import Tensor

from uwkernels.ops.affine import affine
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.neuron.reference import neuron
from uwkernels.ops.neuron.rule import Constants, Rule
from uwkernels.ops.spike_conv.reference import spike_conv2d


def encode(
    x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, shape: Geometry, rule: Rule, steps: int
) -> Tensor:
    """Spikes from frames `[1 or T, N, C, H, W]`, which are rounded to the weights' dtype."""
    sums = spike_conv2d(x.to(weight.dtype).float(), weight.float(), None, shape)
    return neuron(affine(sums, scale, shift).expand(steps, -1, -1, -1, -1), None, Constants(rule))[
        0
    ]
