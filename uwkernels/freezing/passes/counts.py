"""A convolution's input as small whole numbers, and the choice of how to sum those."""

from typing import NamedTuple

from uwkernels.freezing.passes import parts
from uwkernels.freezing.passes.maps import Maps
from uwkernels.freezing.passes.ranges import SPIKES, scaling_of
from uwkernels.freezing.program.layer import MOST_LEVELS, Source
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.freezing.program.views import keeps_elements
from uwkernels.ops.dense_conv import depthwise
from uwkernels.ops.geometry import Geometry

MOST_DIGITS = 3  # as in csrc/cpu/core.h. Larger numbers are rarely 0, and so are multiplied.


class Counts(NamedTuple):
    """The input is `round(clamp(x, 0, most)) * unit`."""

    x: Value
    most: int
    unit: float = 1.0
    is_whole: bool = True  # whether `x` needs no rounding


def counts_of(maps: Maps, x: Value) -> Counts | None:
    """From as far back as it can, so that the steps between are left unread."""
    maker = _maker_past_reshapes(maps, x)
    scaling = None if maker is None else scaling_of(maker)
    if scaling is not None and not maps.is_written(scaling[0]):
        inner = counts_of(maps, scaling[0])
        if inner is None:
            return None
        return inner._replace(x=_shaped_like(maps, inner.x, x), unit=inner.unit * scaling[1])
    found = maps.ranges.of(x)
    if not (found.unit and 0 <= found.low <= found.high <= found.unit * (MOST_LEVELS + 0.25)):
        return None
    most = max(round(found.high / found.unit), 1)
    if not found.is_whole:
        counts = maps.add("torch.div", (x, found.unit), x.shape, x)
        return Counts(counts, most, found.unit, is_whole=False)
    currents = unrounded(maps, maker) if most > 1 else None
    if currents is None:
        return Counts(x, most)
    return Counts(_shaped_like(maps, currents.x, x), currents.most, is_whole=False)


def _maker_past_reshapes(maps: Maps, x: Value) -> Step | None:
    maker = maps.ranges.maker(x)
    while maker is not None and keeps_elements(maker):
        maker = maps.ranges.maker(maker.argument(0, "input"))
    return maker


def _shaped_like(maps: Maps, x: Value, like: Value) -> Value:
    if x.shape == like.shape:
        return x
    step = Step("torch.reshape", (x, list(like.shape)), {}, Value(like.shape, x.dtype), maps.scope)
    maps.keep(maps.ranges.note(step))
    return step.results[0]


def unrounded(maps: Maps, rounding: Step | None) -> Counts | None:
    """What an integer neuron's result was rounded from."""
    if rounding is None or rounding.name != "round" or rounding.kwargs or len(rounding.args) != 1:
        return None
    clamping = maps.ranges.maker(rounding.args[0])
    if clamping is None or clamping.name != "clamp":
        return None
    currents = clamping.argument(0, "input")
    least, most = clamping.argument(1, "min"), clamping.argument(2, "max")
    are_numbers = isinstance(least, int | float) and isinstance(most, int | float)
    if not (are_numbers and least == 0 and most % 1 == 0 and 0 < most <= MOST_LEVELS):
        return None
    return None if maps.is_written(currents) else Counts(currents, int(most), is_whole=False)


def source_for(counts: Counts, shape: Geometry, has_integer_weights: bool) -> Source:
    """The fastest way to sum them, as measured on Zen 5."""
    are_spikes = counts.most == 1 and counts.is_whole
    if shape.is_depthwise:  # which adds no faster than it multiplies, and only 3x3 spikes as fast
        if depthwise.has_kernel(shape) and not (are_spikes and shape.taps == 9):
            return "levels"
        return "spikes" if are_spikes else "floats"
    if are_spikes:
        return "spikes"
    # Two lookups in a 3x3 layer are as fast as a product of bytes, and a short sum stays in bits.
    stays_in_bits = counts.is_whole and counts.most <= 3 and shape.taps > 1
    if has_integer_weights and shape.groups == 1 and not stays_in_bits:
        return "levels"
    return "integers" if counts.most < 2**MOST_DIGITS else "floats"


def digits_of(maps: Maps, counts: Counts, base: Value, axis: int) -> list[Value]:
    """Their binary digits, as spike maps like `base`, which holds `counts.x`."""
    digits = [Value(base.shape, base.dtype) for _ in range(counts.most.bit_length())]
    terms = _terms(maps, counts.x) if counts.is_whole and len(digits) == 2 else None
    if terms is not None and len(terms) in (2, 3):
        args = tuple(maps.as_maps(term, axis, base.shape) for term in terms)
        maps.steps.append(Step("add_spikes", args, {}, [*digits], maps.scope))
    else:
        maps.steps.append(Step("binary_digits", (base, counts.most), {}, [*digits], maps.scope))
    return digits


def _terms(maps: Maps, x: Value) -> list[Value] | None:
    """The spikes of which `x` is the sum, in its shape, so that it need not be made in floats."""
    if maps.is_written(x):
        return None
    if maps.ranges.of(x) == SPIKES:
        return [x]
    maker = _maker_past_reshapes(maps, x)
    pair = None if maker is None else parts.summands(maker)
    if pair is None or (needs := maps.same_shape(*pair)) is None:
        return None
    first, second = (_terms(maps, term) for term in pair)
    if not (first and second):
        return None
    maps.require(needs)
    return [_shaped_like(maps, term, x) for term in first + second]
