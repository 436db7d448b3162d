"""The one kind of fused layer."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from uwkernels.ops.geometry import Geometry
from uwkernels.ops.neuron.rule import AT_ONCE, Constants, Rule
from uwkernels.ops.sebn.reference import scale_and_shift

# What a layer convolves: 0 or 1; small whole numbers, as their binary digits; its input rounded to
# whole numbers, which it multiplies; anything; or nothing.
Source = Literal["spikes", "integers", "levels", "floats", "none"]
MOST_LEVELS = 127  # so that two products with int8 weights fit in 16 bits


@dataclass(frozen=True, eq=False)
class Neuron:
    """What firing needs. A surrogate shapes only gradients, so it has no place here."""

    threshold: float | Tensor  # in a layer, one number or one for each channel
    rest: float = 0.0
    soft_reset: bool = False
    tau: float = 0.0  # 0 if it has a decay instead
    decay_input: bool = True
    decay: float = 1.0
    # A layer's neuron is ordinary: it has none of these.
    strict: bool = False
    reset_time: float = AT_ONCE
    levels: float = 0.0
    leaks: Tensor | None = None

    @classmethod
    def of(cls, constants: Constants) -> "Neuron":
        """`Rule` and `Constants` describe the members. The caller normalises integer spikes."""
        rule, thresholds, leaks = constants
        if leaks is not None and leaks.numel() == 1:
            number = {"tau": leaks.reciprocal().item()} if rule.tau else {"decay": leaks.item()}
            rule, leaks = rule._replace(**number), None
        return cls(
            rule.threshold if thresholds is None else thresholds,
            rest=rule.rest,
            soft_reset=bool(rule.soft_reset),
            tau=rule.tau,
            decay_input=bool(rule.decay_input),
            decay=rule.decay,
            strict=bool(rule.strict),
            reset_time=rule.reset_time,
            levels=rule.levels,
            leaks=leaks,
        )

    @property
    def is_ordinary(self) -> bool:
        is_special = self.strict or self.levels or self.reset_time != AT_ONCE
        return not is_special and self.leaks is None

    def constants(self) -> Constants:
        thresholds = self.threshold if isinstance(self.threshold, Tensor) else None
        numbers = {name: x for name, x in vars(self).items() if name in Rule._fields}
        numbers |= {} if thresholds is None else {"threshold": 0.0}
        numbers["detach_reset"] = 1.0  # it shapes only gradients, and the kernels are quicker so
        return Constants(
            Rule(**{name: float(x) for name, x in numbers.items()}), thresholds, self.leaks
        )


@dataclass(frozen=True)
class Slot:
    """Where a stream keeps a neuron's potentials from one chunk to the next."""

    name: str
    resumes: bool = True  # false where the program itself gives the potentials to start from


@dataclass(frozen=True, eq=False)
class Layer:
    """`convolve(x) * scale + shift + shortcut`, then SiLU or a neuron. Any part may be absent.

    Its step's arguments are the layer, `x`, the shortcut, the potentials to start from, and the
    number of steps. Maps are `[T, N, C, H, W]` or `[N, C, H, W]`; given a number of steps, the
    leading dimensions are cut anew into so many. A neuron gives packed spikes.
    """

    source: Source
    weight: Tensor | None = None  # [out, in / groups, kh, kw]; an int8 one's step is in `scale`
    geometry: Geometry | None = None
    digits: int = 1  # of an "integers" source, whose `x` is a list of so many spike maps
    levels: int = 1  # a "levels" source convolves `round(clamp(x, 0, levels))`
    scale: Tensor | None = None  # float32, [1, C] or [T, C]
    shift: Tensor | None = None  # likewise; never absent if there is a scale
    silu: bool = False
    neuron: Neuron | None = None
    repeats: bool = False  # whether `x` has one step, which drives them all
    slot: Slot | None = None
    gives_potentials: bool = False  # as a second result, `[1, N, C, H, W]`


def norm_tables(
    mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, n: float = 1
) -> tuple[Tensor, Tensor]:
    """The scale and the shift that a batch norm with these statistics amounts to."""
    wide = torch.promote_types(mean.dtype, torch.float32)
    weight = torch.ones_like(mean) if weight is None else weight
    bias = torch.zeros_like(mean) if bias is None else bias
    return scale_and_shift(mean.to(wide), var.to(wide), weight.to(wide), bias.to(wide), n, eps)
