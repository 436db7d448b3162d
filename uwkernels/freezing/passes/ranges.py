"""What a value can hold follows from how it was made, whichever class made it.

A comparison gives 0 or 1, `round(clamp(x, 0, 4))` gives 0 to 4, and sums, products, maxima, joins
and views carry that on. So a layer after anyone's neuron is known to be fed spikes.
"""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.freezing.program.functions import kind_of
from uwkernels.freezing.program.steps import Step, Value


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False
    fraction: float = 0  # if they are not whole, what they are all multiples of; 0 for nothing

    @property
    def unit(self) -> float:
        return 1 if self.is_whole else self.fraction

    def times(self, factor: float) -> "Range":
        """For a positive factor."""
        if self.is_whole and factor % 1 == 0:
            return Range(self.low * factor, self.high * factor, True)
        return Range(self.low * factor, self.high * factor, fraction=self.unit * factor)


ANY, SPIKES = Range(), Range(0, 1, True)
_ZERO = Range(0, 0, True)
_GIVE_SPIKES = ("ops.spike_denoise", "ops.pack_spikes", "ops.unpack_spikes")
_JELLY_NEURONS = ("sj_qif::forward", "sj_eif::forward", "sj_izhikevich::forward")
# Each element of their results is one of their first argument's.
_SELECTING = (
    *("identity", "in_order", "view_of", "clone", "repeat", "tile", "flip", "roll", "gather"),
    *("index_select", "repeat_interleave", "pixel_shuffle", "pixel_unshuffle", "amax", "amin"),
    *("max_pool1d", "max_pool2d", "max_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d"),
    *("ops.split_channels", "ops.upsample_spikes", "regroup", "select_step"),
)


def _between(low: float, high: float, ranges: list[Range]) -> Range:
    """With the unit that all of these share, if one of them has it."""
    if all(found.is_whole for found in ranges):
        return Range(low, high, True)
    unit = min(found.unit for found in ranges)
    is_shared = unit > 0 and all(found.unit % unit == 0 for found in ranges)
    return Range(low, high, fraction=unit if is_shared else 0)


def _union(ranges: list[Range]) -> Range:
    return _between(min(x.low for x in ranges), max(x.high for x in ranges), ranges)


def scaling_of(step: Step) -> tuple[Value, float] | None:
    """The operand and the factor of a step that multiplies or divides by one positive number."""
    if step.name not in ("mul", "div") or step.kwargs or step.writes or len(step.args) != 2:
        return None
    x, number = step.args
    if step.name == "mul" and isinstance(number, Value):
        x, number = number, x
    if isinstance(number, Tensor) and number.numel() == 1 and not number.is_meta:
        number = number.item()
    if not (isinstance(x, Value) and isinstance(number, int | float) and 1e-30 < number < 1e30):
        return None
    is_alike = (x.ndim, x.dtype) == (step.results[0].ndim, step.results[0].dtype)
    return (x, number if step.name == "mul" else 1 / number) if is_alike else None


def _averaged_count(step: Step) -> int | None:
    """How many elements average pooling divides by, if that is the same everywhere."""
    if step.name not in ("avg_pool1d", "avg_pool2d") or step.argument(4, "ceil_mode"):
        return None
    if not step.argument(5, "count_include_pad", True) or step.argument(6, "divisor_override"):
        return None
    size = step.argument(1, "kernel_size")
    sides = list(size) if isinstance(size, list | tuple) else [size]
    sides *= 2 if step.name == "avg_pool2d" and len(sides) == 1 else 1
    return math.prod(sides) if all(isinstance(side, int) for side in sides) else None


class Ranges:
    """Give it a program's steps in their order. It knows each value as it is at that point."""

    def __init__(self) -> None:
        self._known: dict[Value, Range] = {}
        self._makers: dict[Value, Step] = {}
        self._written: set[int | None] = set()

    def of(self, x: Any) -> Range:
        if isinstance(x, Value):
            return SPIKES if x.dtype == torch.bool or x.is_packed else self._known.get(x, ANY)
        if isinstance(x, Tensor) and x.numel() and not (x.is_complex() or x.is_meta):
            wide = x.float()
            return Range(float(wide.min()), float(wide.max()), bool((wide == wide.round()).all()))
        return Range(x, x, x % 1 == 0) if isinstance(x, int | float) else ANY

    def maker(self, x: Any) -> Step | None:
        """The step that computed `x`, past any that only hand it on."""
        step = (
            self._makers.get(x) if isinstance(x, Value) and x.memory not in self._written else None
        )
        return self.maker(step.args[0]) if step and step.op == "identity" else step

    def note(self, step: Step) -> Step:
        """Returns the step to go on with."""
        step = self._without_straight_through(step)
        for target in step.writes:
            self._note_write(step, target)
        for index, value in enumerate(step.results):
            self._makers[value] = step
            if not step.writes and (found := self._result(step, index, value)) != ANY:
                self._known[value] = found
        return step

    def _note_write(self, step: Step, target: Value) -> None:
        self._written.add(target.memory)
        given = {"setitem": step.args[-1], "copy": step.args[-1], "fill": step.args[-1], "zero": 0}
        written = self.of(given[step.name]) if step.name in given else ANY
        for value in (value for value in self._known if value.memory == target.memory):
            self._known[value] = _union([self._known[value], written])
        for value in step.results:
            self._known[value] = self.of(target)

    def _is_same(self, first: Any, second: Any) -> bool:
        while (
            isinstance(first, Value) and first is not second and first.memory not in self._written
        ):
            steps = (
                self._makers.get(first),
                self._makers.get(second) if isinstance(second, Value) else None,
            )
            if steps[0] is not None and steps[0].op == "identity":
                first = steps[0].args[0]
            elif steps[1] is not None and steps[1].op == "identity":
                second = steps[1].args[0]
            else:
                return False
        return first is second

    def _without_straight_through(self, step: Step) -> Step:
        """`(spikes - x).detach() + x` lends spikes the gradient of `x`, and only rounds them."""
        if step.name != "add" or step.kwargs or step.writes or len(step.args) != 2:
            return step
        for difference, x in (step.args, step.args[::-1]):
            maker = self.maker(difference)
            if (
                maker
                and maker.name == "sub"
                and not maker.kwargs
                and self._is_same(maker.args[1], x)
            ):
                spikes, (result,) = maker.args[0], step.results
                is_alike = isinstance(spikes, Value) and (spikes.shape, spikes.dtype) == (
                    result.shape,
                    result.dtype,
                )
                if is_alike and self.of(spikes).is_whole and spikes.memory not in self._written:
                    return replace(step, op="identity", args=(spikes,))
        return step

    def _result(self, step: Step, index: int, value: Value) -> Range:
        name, first = step.name, step.argument(0, "input")
        if name in _GIVE_SPIKES or name == "bernoulli":
            return SPIKES
        if name == "ops.fire" and index == 0:
            return Range(0, step.args[2].levels or 1, True)
        if name == "pointwise":
            return SPIKES if first in ("gt", "ge") else ANY
        if name == "python":
            return _of_jelly_operator(step) if index == 0 else ANY
        if name in ("zeros", "zeros_like", "ones", "ones_like"):
            return _ZERO if name.startswith("zeros") else Range(1, 1, True)
        if name in ("cat", "stack", "stack_steps", "ops.concat_channels"):
            return _union(
                [self.of(part) for part in step.argument(0, "tensors", step.kwargs.get("parts"))]
            )
        if name == "where" and len(step.args) == 3:
            chosen = step.args[1:] if step.op.startswith("torch.") else step.args[::2]
            return _union([self.of(x) for x in chosen])
        if name == "masked_fill":
            return _union([self.of(first), self.of(step.argument(2, "value"))])
        if name == "heaviside":
            return _union([SPIKES, self.of(step.argument(1, "values"))])
        if (scaling := scaling_of(step)) is not None:
            return self.of(scaling[0]).times(scaling[1])
        if (count := _averaged_count(step)) is not None and (given := self.of(first)).low >= 0:
            return Range(0, given.high, fraction=given.unit / count)
        if name == "sign":
            return Range(-1 if self.of(first).low < 0 else 0, 1, True)
        if name == "pad":
            return _union([self.of(first), self.of(step.argument(3, "value") or 0)])
        is_nearest = name == "interpolate" and "nearest" in step.argument(3, "mode", "nearest")
        if (index == 0 and (is_nearest or name in _SELECTING)) or name == "ops.split_channels":
            return self.of(first)
        if kind_of(step.op) == "view" and isinstance(first, Value):
            keeps_values = name == "to" or value.dtype == first.dtype
            fits = value.dtype == first.dtype or _is_small_and_whole(self.of(first))
            return self.of(first) if keeps_values and fits else ANY
        return self._arithmetic(step, self.of(first)) if kind_of(step.op) == "elementwise" else ANY

    def _arithmetic(self, step: Step, first: Range) -> Range:
        name = step.name
        if name in ("round", "floor", "ceil", "trunc") and len(step.args) == 1 and not step.kwargs:
            is_bounded = math.isfinite(first.low) and math.isfinite(first.high)
            return Range(math.floor(first.low), math.ceil(first.high), True) if is_bounded else ANY
        if limits := _limits(step):
            low, high = (
                self.of(x if x is not None else side * math.inf)
                for x, side in zip(limits, (-1, 1), strict=True)
            )
            is_whole = first.is_whole and all(x is None or self.of(x).is_whole for x in limits)
            return Range(
                min(max(first.low, low.low), high.low),
                min(max(first.high, low.high), high.high),
                is_whole,
            )
        if (
            name not in ("add", "sub", "rsub", "mul", "maximum", "minimum")
            or step.kwargs
            or len(step.args) != 2
        ):
            return ANY
        if name == "sub" and self._is_same(*step.args):
            return _ZERO
        if first == ANY:
            return ANY
        second = self.of(step.args[1])
        combine: Any = {
            "add": float.__add__,
            "sub": float.__sub__,
            "rsub": float.__rsub__,
            "mul": float.__mul__,
            "maximum": max,
            "minimum": min,
        }[name]
        ends = [combine(float(a), float(b)) for a, b in itertools.product(first[:2], second[:2])]
        if not all(map(math.isfinite, ends)):
            return ANY
        if name == "mul" and not (first.is_whole and second.is_whole):
            return Range(min(ends), max(ends), fraction=first.unit * second.unit)
        return _between(min(ends), max(ends), [first, second])


def _of_jelly_operator(step: Step) -> Range:
    """SpikingJelly 2 runs some neurons as operators, which hide how they make their spikes."""
    name = getattr(getattr(step.args[0], "_schema", None), "name", "")
    if name == "sj_ilif::forward" and len(step.args) > 4 and step.args[4] % 1 == 0:
        return Range(0, step.args[4], True)
    return SPIKES if name in _JELLY_NEURONS else ANY


def _is_small_and_whole(found: Range) -> bool:
    return found.is_whole and found.low >= 0 and found.high < 128  # so any type holds it


def _limits(step: Step) -> tuple[Any, Any] | None:
    """Those of a step that clamps."""
    return {
        "clamp": (step.argument(1, "min"), step.argument(2, "max")),
        "clamp_min": (step.argument(1, "min"), None),
        "clamp_max": (None, step.argument(1, "max")),
        "hardtanh": (step.argument(1, "min_val", -1), step.argument(2, "max_val", 1)),
        "relu": (0, None),
        "relu6": (0, 6),
    }.get(step.name)
