"""Pooling, upsampling, joining and splitting, in the forms that also work on bits."""

from uwkernels.freezing.passes import parts
from uwkernels.freezing.passes.maps import Maps
from uwkernels.freezing.passes.ranges import SPIKES
from uwkernels.freezing.passes.rows import Rows, equalities
from uwkernels.freezing.program.steps import Step, Value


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
    if not all(found is not None and (found.base.ndim == 5 or window) for found in rows):
        return False
    if name in ("cat", "chunk", "split"):
        dim = step.argument(1 if name == "cat" else 2, "dim", step.kwargs.get("axis", 0))
        if dim not in (axis, -3) or not all(
            isinstance(x.shape[axis], int) for x in [*given, *results]
        ):
            return False

    first = maps.with_time(maps.images(given[0]))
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
