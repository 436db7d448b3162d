"""Pooling, upsampling, joining and splitting, in the forms that also work on bits."""

from typing import NamedTuple

from uwkernels.freezing.passes import parts
from uwkernels.freezing.passes.maps import Maps
from uwkernels.freezing.passes.ranges import SPIKES
from uwkernels.freezing.passes.rows import Rows, equalities
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.freezing.program.views import keeps_elements


def on_spike_maps(maps: Maps, step: Step) -> bool:
    """Rewrites `step` to work on the maps behind its arguments, if it is one of those."""
    name, results = step.name, step.results
    window, factor = parts.square_window(step), parts.whole_factor(step)
    if not (window or factor or name in ("cat", "chunk", "split")):
        return False
    given = step.argument(0, "tensors") if name == "cat" else [step.argument(0, "input")]
    axis = results[0].ndim - 3
    rows = [maps.rows_along(x, axis) for x in given]
    are_spikes = all(maps.ranges.of(x) == SPIKES and x.dtype == results[0].dtype for x in given)
    if (
        not (are_spikes or window)
        or axis not in (1, 2)
        or (name != "cat" and given[0].ndim != axis + 3)
    ):
        return False
    if (window or factor) and axis != 1:
        return False
    if not all(found is not None and found.base.ndim == 5 for found in rows):
        return False
    if name in ("cat", "chunk", "split"):
        dim = step.argument(1 if name == "cat" else 2, "dim", step.kwargs.get("axis", 0))
        if dim not in (axis, -3) or not all(
            isinstance(x.shape[axis], int) for x in [*given, *results]
        ):
            return False

    first = maps.images(given[0])
    lead = first.shape[:2]
    bases = [Value((*lead, *result.shape[-3:]), result.dtype) for result in results]
    if name == "cat":
        joined = [first, *(_alike(maps, x, first) for x in given[1:])]
        maps.steps.append(Step("ops.concat_channels", (joined,), {}, bases[0], step.scope))
    elif window or factor:
        op, options = ("max_pool", window) if window else ("ops.upsample_spikes", (factor,))
        maps.steps.append(Step(op, (first, *options), {}, bases[0], step.scope))
    else:
        sizes = [result.shape[axis] for result in results]
        maps.steps.append(Step("ops.split_channels", (first, sizes), {}, [*bases], step.scope))
    for result, base in zip(results, bases, strict=True):
        maps.define(result, Rows.of(base, result.ndim, axis))
    return True


def _alike(maps: Maps, x: Value, first: Value) -> Value:
    """`x` as maps with the steps and images of `first`."""
    base = maps.images(x)
    if (needs := equalities(base.shape[:2], first.shape[:2])) is None:
        return maps.as_maps(base, 2, (*first.shape[:2], *base.shape[2:]))
    maps.require(needs)
    return base


class Levels(NamedTuple):
    """An integer neuron's result is `round(clamp(currents, 0, most))`."""

    currents: Value
    most: int


def unrounded(maps: Maps, x: Value) -> Levels | None:
    """What `x` was rounded from, in the shape of `x`, so that one pass can make its digits."""
    rounding = maps.ranges.maker(x)
    while rounding is not None and keeps_elements(rounding):
        rounding = maps.ranges.maker(rounding.argument(0, "input"))
    if rounding is None or rounding.name != "round" or rounding.kwargs or len(rounding.args) != 1:
        return None
    clamping = maps.ranges.maker(rounding.args[0])
    if clamping is None or clamping.name != "clamp":
        return None
    currents = clamping.argument(0, "input")
    least, most = clamping.argument(1, "min"), clamping.argument(2, "max")
    are_numbers = isinstance(least, int | float) and isinstance(most, int | float)
    if not (are_numbers and least == 0 and most % 1 == 0) or maps.is_written(currents):
        return None
    reshaped = Value(x.shape, x.dtype)
    maps.keep(Step("torch.reshape", (currents, list(x.shape)), result=reshaped, scope=maps.scope))
    return Levels(reshaped, int(most))


def digits_of(maps: Maps, x: Value, count: int, most: int | None) -> list[Value]:
    """The binary digits of maps, as spike maps. With `most`, they are yet to be rounded."""
    digits = [Value(x.shape, x.dtype) for _ in range(count)]
    terms = None if most else _terms(maps, x)
    if count == 2 and terms is not None and len(terms) in (2, 3):
        for term in terms:
            maps.require(equalities(term.shape, x.shape) or ())
        maps.steps.append(Step("add_spikes", tuple(terms), {}, [*digits], maps.scope))
    else:
        maps.steps.append(
            Step("binary_digits", (x, most or 2**count - 1), {}, [*digits], maps.scope)
        )
    return digits


def _terms(maps: Maps, x: Value) -> list[Value] | None:
    """The spike maps of which `x` is the sum, so that it need not be made in floats."""
    if maps.is_written(x):
        return None
    if maps.ranges.of(x) == SPIKES:
        return [x]
    maker = maps.ranges.maker(x)
    pair = None if maker is None else parts.summands(maker)
    if pair is None or any(equalities(term.shape, x.shape) is None for term in pair):
        return None
    first, second = (_terms(maps, term) for term in pair)
    return first + second if first and second else None
