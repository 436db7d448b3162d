"""A neuron's constants, in the form in which ops and kernels take them."""

from typing import NamedTuple

from uwkernels.ops.checks import as_number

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
    if not isinstance(surrogate, str) or surrogate not in _DEFAULT_ALPHA:
        raise ValueError(f"{op}: expected surrogate 'sigmoid' or 'atan', got {surrogate!r}")
    alpha = _DEFAULT_ALPHA[surrogate] if alpha is None else alpha
    return Rule(
        threshold=as_number(op, "threshold", threshold),
        rest=0.0 if reset is None else as_number(op, "reset", reset),
        soft_reset=float(reset is None),
        tau=0.0 if tau is None else as_number(op, "tau", tau, above=1),
        decay_input=1.0 if decay_input else 0.0,
        atan=float(surrogate == "atan"),
        alpha=as_number(op, "alpha", alpha, above=0),
        detach_reset=1.0 if detach_reset else 0.0,
    )
