"""The encoder op. It is for inference only."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uwkernels.backends import kernels
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import as_table
from uwkernels.ops.library import fake, operator
from uwkernels.ops.neuron.operands import Firing
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.packing.registration import new_words


def suits(shape: Geometry) -> bool:
    """With more channels, the convolution outweighs what fusing it saves."""
    near = max(shape.stride_h, shape.stride_w) <= 64  # it copies the rows between windows too
    return (
        near
        and shape.in_channels <= 4
        and shape.groups == shape.dilation_h == shape.dilation_w == 1
    )


def arrange(weight: Tensor) -> Tensor:
    """Weights `[1, out, in, kh, kw]` in the order that their device's kernel reads."""
    return kernels("encoder", weight).arrange(weight)


def _new_output(x: Tensor, shape: Geometry, steps: int) -> Tensor:
    return new_words(x, (steps, *shape.output_shape(x.movedim(2, -1))[1:]))


@operator
def encode(
    x: Tensor,
    weight: Tensor,
    arranged: Tensor,
    scale: Tensor,
    shift: Tensor,
    geometry: Sequence[int],
    rule: Sequence[float],
    steps: int,
    thresholds: Tensor | None = None,
    carried: Tensor | None = None,
) -> Tensor:
    """The words of `reference.encode`. Only a CPU takes the last two arguments, `Firing`'s."""
    shape = Geometry(*geometry)
    out = _new_output(x, shape, steps)
    if out.numel():
        tables = as_table(scale, steps), as_table(shift, steps)
        firing = Firing(Rule(*rule), thresholds, carried)
        kernels("encoder", x).encode(x, arranged, *tables, shape, firing, weight.dtype, out)
    return out


@fake(encode)
def _(
    x: Tensor, weight: Any, arranged: Any, scale: Any, shift: Any, geometry: Sequence[int],
    rule: Any, steps: int, *firing: Any,
) -> Tensor:  # fmt: skip
    return _new_output(x, Geometry(*geometry), steps)
