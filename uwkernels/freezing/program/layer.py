"""The one kind of fused layer."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from uwkernels.ops.geometry import Geometry
from uwkernels.ops.neuron.rule import Rule, make_rule
from uwkernels.ops.sebn.reference import scale_and_shift

# What a layer convolves: 0 or 1; small whole numbers, as their binary digits; anything; or nothing.
Source = Literal["spikes", "integers", "floats", "none"]


@dataclass(frozen=True, eq=False)
class Neuron:
    """What firing needs. A surrogate shapes only gradients, so it has no place here."""

    threshold: float | Tensor  # in a layer, one number or one for each channel
    rest: float = 0.0
    soft_reset: bool = False
    tau: float = 0.0  # 0 for no leak
    decay_input: bool = True

    @classmethod
    def of(cls, rule: Rule) -> "Neuron":
        return cls(
            rule.threshold, rule.rest, bool(rule.soft_reset), rule.tau, bool(rule.decay_input)
        )

    def rule(self) -> Rule:
        """For the kernels, which take thresholds by channel apart from it."""
        return make_rule("neuron")._replace(
            threshold=0.0 if isinstance(self.threshold, Tensor) else float(self.threshold),
            rest=float(self.rest),
            soft_reset=float(self.soft_reset),
            tau=float(self.tau),
            decay_input=float(self.decay_input),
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
