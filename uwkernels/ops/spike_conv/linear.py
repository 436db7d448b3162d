"""The linear layer of spikes: a 1x1 convolution, with a pixel for each row."""

import math

from torch import Tensor

from uwkernels.ops.checks import check_device, check_float, check_operand, check_tensor
from uwkernels.ops.layout import reshaped
from uwkernels.ops.library import capturable
from uwkernels.ops.packing import PackedSpikes
from uwkernels.ops.packing.registration import check_spikes
from uwkernels.ops.spike_conv.registration import convolve_spikes

_OP = "spike_linear"


@capturable
def spike_linear(
    spikes: Tensor | PackedSpikes, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`F.linear` for float or bool spikes `[..., in]`.

    Packed spikes are `[T, N, in, ...]`, and give `[T, N, out, ...]`.
    """
    check_float(_OP, "weight", weight, "out, in")
    check_operand(_OP, "bias", bias, weight.shape[:1], weight.device)
    maps: Tensor | PackedSpikes
    if isinstance(spikes, PackedSpikes):
        spikes.check(_OP)
        steps, images, inputs, *positions = spikes.shape
        row = 1, math.prod(positions)
        words = spikes.words.reshape(steps, images, *row, spikes.words.shape[-1])
        edge = None if spikes.edge is None else spikes.edge.reshape(steps, images, inputs, *row)
        maps, shape = PackedSpikes(words, inputs, edge), (steps, images, len(weight), *positions)
    else:
        check_tensor(_OP, "spikes", spikes)
        *rows, inputs = spikes.shape or (0,)
        shape = *rows, len(weight)
    if inputs != weight.shape[1] or not weight.numel():
        raise ValueError(
            f"{_OP}: expected a weight [out, in] that is not empty, and spikes with so many "
            f"inputs, got {list(weight.shape)} and {list(spikes.shape)}"
        )
    if isinstance(spikes, Tensor):
        maps = spikes.reshape(1, math.prod(rows), inputs, 1, 1)
    check_spikes(_OP, maps)
    check_device(_OP, "weight", weight, maps.device)
    return reshaped(convolve_spikes(_OP, maps, weight[:, :, None, None], bias), shape)
