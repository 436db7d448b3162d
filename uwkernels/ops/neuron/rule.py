"""A neuron's constants, in the form in which ops and kernels take them."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from uwkernels.ops.checks import as_number, check_float, is_size

# The shapes of a spike's derivative, as functions of `alpha * (potential - threshold)`.
SIGMOID, ATAN, RECTANGLE, TRIANGLE, FAST_SIGMOID = 0.0, 1.0, 2.0, 3.0, 4.0
# When a spike resets the potential.
AT_ONCE, AT_THE_NEXT_STEP, NEVER = 0.0, 1.0, 2.0
LEARNED_TAU = 2.0  # in a rule whose leak is a tensor, it says only that there is a tau
MOST_LEVELS = 256  # bfloat16 holds every integer up to this


class Rule(NamedTuple):
    """All floats, so that an op takes it as one list. csrc/cpu/neuron.h has the same order."""

    threshold: float = 1.0
    strict: float = 0.0  # whether it fires only above the threshold, and not at it
    rest: float = 0.0  # where the potential starts, and lands after a hard reset
    soft_reset: float = 0.0
    reset_time: float = AT_ONCE
    tau: float = 0.0  # it leaks `1 / tau` of the way to rest; 0 if it has a decay instead
    decay_input: float = 1.0  # whether the current is divided by tau too
    decay: float = 1.0  # without a tau, the share of the potential that is kept
    levels: float = 0.0  # the largest integer spike; 0 for binary ones
    normalize: float = 0.0  # whether integer spikes are divided by `levels`
    surrogate: float = SIGMOID
    alpha: float = 4.0
    height: float = 4.0  # multiplies the surrogate's shape
    detach_reset: float = 0.0


class Constants(NamedTuple):
    """A rule, and the tensors that take the place of its numbers. They broadcast over one step."""

    rule: Rule
    thresholds: Tensor | None = None
    leaks: Tensor | None = None  # `1 / tau` if the rule has a tau, and otherwise the decay

    @property
    def has_tensors(self) -> bool:
        return self.thresholds is not None or self.leaks is not None


class _Surrogate(NamedTuple):
    shape: float
    default_alpha: float
    height: Callable[[float], float]


_SURROGATES = {
    "sigmoid": _Surrogate(SIGMOID, 4.0, lambda alpha: alpha),
    "atan": _Surrogate(ATAN, 2.0, lambda alpha: alpha / 2),
    "rectangle": _Surrogate(RECTANGLE, 1.0, lambda alpha: alpha),
    "triangle": _Surrogate(TRIANGLE, 1.0, lambda alpha: alpha),
    "fast_sigmoid": _Surrogate(FAST_SIGMOID, 25.0, lambda alpha: 1.0),
}


def with_surrogate(op: str, rule: Rule, name: str, alpha: float | None) -> Rule:
    if not isinstance(name, str) or name not in _SURROGATES:
        raise ValueError(f"{op}: expected a surrogate in {list(_SURROGATES)}, got {name!r}")
    shape, default_alpha, height = _SURROGATES[name]
    alpha = default_alpha if alpha is None else as_number(op, "alpha", alpha, above=0)
    return rule._replace(surrogate=shape, alpha=alpha, height=height(alpha))


def _with_threshold(op: str, rule: Rule, threshold: float | Tensor) -> Constants:
    if isinstance(threshold, Tensor):
        check_float(op, "threshold", threshold)
        return Constants(rule, threshold)
    if rule.levels:  # the potential is divided by it
        return Constants(rule._replace(threshold=as_number(op, "threshold", threshold, above=0)))
    return Constants(rule._replace(threshold=as_number(op, "threshold", threshold)))


def _with_decay(op: str, constants: Constants, decay: float | Tensor) -> Constants:
    if isinstance(decay, Tensor):
        check_float(op, "decay", decay)
        return constants._replace(leaks=decay)
    if not 0 <= as_number(op, "decay", decay) <= 1:
        raise ValueError(f"{op}: expected decay from 0 to 1, got {decay}")
    return constants._replace(rule=constants.rule._replace(decay=float(decay)))


def binary_constants(
    op: str,
    *,
    tau: float | Tensor | None = None,
    decay_input: bool = True,
    decay: float | Tensor | None = None,
    threshold: float | Tensor = 1.0,
    strict: bool = False,
    reset: float | None = 0.0,
    surrogate: str = "sigmoid",
    alpha: float | None = None,
    detach_reset: bool = False,
) -> Constants:
    """Those of `ops.lif_neuron`, checked. A decay takes the place of `tau`."""
    rule = Rule(
        strict=1.0 if strict else 0.0,
        rest=0.0 if reset is None else as_number(op, "reset", reset),
        soft_reset=float(reset is None),
        decay_input=1.0 if decay_input else 0.0,
        detach_reset=1.0 if detach_reset else 0.0,
    )
    constants = _with_threshold(op, with_surrogate(op, rule, surrogate, alpha), threshold)
    if decay is not None:
        return _with_decay(op, constants, decay)
    if tau is None:
        return constants
    if isinstance(tau, Tensor):
        check_float(op, "tau", tau)
        return Constants(constants.rule._replace(tau=LEARNED_TAU), constants.thresholds, 1 / tau)
    return constants._replace(rule=constants.rule._replace(tau=as_number(op, "tau", tau, above=1)))


def integer_constants(
    op: str,
    *,
    levels: int = 4,
    decay: float | Tensor = 0.25,
    threshold: float | Tensor = 1.0,
    normalize: bool = False,
    detach_reset: bool = True,
) -> Constants:
    """Those of `ops.integer_neuron`, checked."""
    if not is_size(levels, 1) or levels > MOST_LEVELS:
        raise ValueError(f"{op}: expected levels from 1 to {MOST_LEVELS}, got {levels!r}")
    rule = Rule(
        soft_reset=1.0,
        levels=float(levels),
        normalize=1.0 if normalize else 0.0,
        detach_reset=1.0 if detach_reset else 0.0,
    )
    return _with_decay(op, _with_threshold(op, rule, threshold), decay)
