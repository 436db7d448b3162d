"""A neuron's constants, in the form in which ops and kernels take them."""

import math
from numbers import Real
from typing import NamedTuple

_DEFAULT_ALPHA = {"sigmoid": 4.0, "atan": 2.0}


class Rule(NamedTuple):
    """All floats, so that an op takes it as one list. csrc/cpu/neuron.h has the same order."""

    threshold: float
    rest: float  # where the potential starts, leaks to, and lands after a hard reset
    soft_reset: float
    tau: float  # 0 for no leak
    decay_input: float
    atan: float
    alpha: float
    detach_reset: float


def make_rule(
    op: str,
    *,
    tau: float | None = None,
    decay_input: bool = True,
    threshold: float = 1.0,
    reset: float | None = 0.0,
    surrogate: str = "sigmoid",
    alpha: float | None = None,
    detach_reset: bool = False,
) -> Rule:
    if surrogate not in _DEFAULT_ALPHA:
        raise ValueError(f"{op}: expected surrogate 'sigmoid' or 'atan', got {surrogate!r}")
    return Rule(
        threshold=_number(op, "threshold", threshold),
        rest=0.0 if reset is None else _number(op, "reset", reset),
        soft_reset=float(reset is None),
        tau=0.0 if tau is None else _number(op, "tau", tau, above=1),
        decay_input=float(decay_input),
        atan=float(surrogate == "atan"),
        alpha=_DEFAULT_ALPHA[surrogate] if alpha is None else _number(op, "alpha", alpha, above=0),
        detach_reset=float(detach_reset),
    )


def _number(op: str, name: str, value: float, above: float = -math.inf) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{op}: expected {name} to be a number, got {type(value).__name__}")
    if not value > above:
        raise ValueError(f"{op}: expected {name} above {above}, got {value}")
    return float(value)
