"""The neurons as users call them, with their checks."""

import math

import torch
from torch import Tensor

from uwkernels.backends import uses_reference
from uwkernels.ops.checks import check_device, check_float, check_operand
from uwkernels.ops.layout import reshaped
from uwkernels.ops.library import capturable
from uwkernels.ops.neuron import reference
from uwkernels.ops.neuron.registration import neuron
from uwkernels.ops.neuron.rule import Constants, binary_constants, integer_constants


def check_currents(op: str, x: Tensor, v: Tensor | None, constants: Constants) -> None:
    check_float(op, "x", x)
    if x.ndim == 0 or x.shape[0] == 0:
        raise ValueError(f"{op}: expected x of shape [T, ...] with T >= 1, got {list(x.shape)}")
    if v is not None:
        check_operand(op, "v", v, x.shape[1:], x.device)
    for name, table in (("threshold", constants.thresholds), ("leak", constants.leaks)):
        if table is not None:
            check_float(op, name, table)
            check_device(op, name, table, x.device)
            if not broadcasts_to(table, x.shape[1:]):
                raise ValueError(
                    f"{op}: expected a {name} that broadcasts to one step, {list(x.shape[1:])}, "
                    f"got {list(table.shape)}"
                )


def broadcasts_to(table: Tensor, shape: torch.Size) -> bool:
    pairs = zip(reversed(table.shape), reversed(shape), strict=False)
    return table.ndim <= len(shape) and all(size in (1, whole) for size, whole in pairs)


def fire_in_kernel(
    x: Tensor, v: Tensor | None, constants: Constants, kept: int
) -> tuple[Tensor, Tensor]:
    """Spikes, and the potentials of the last 0, 1 or T steps. `v` is float32, with one step.

    The kernels take tables for the third dimension, so those that a table spans become that one.
    """
    rule, tables = list(constants.rule), constants[1:]
    if not constants.has_tensors:
        return neuron(x, v, rule, kept, None, None)
    spanned = [
        dim
        for table in tables
        if table is not None
        for dim, size in enumerate(table.shape, x.ndim - table.ndim)
        if size != 1
    ]
    if not spanned:
        thresholds, leaks = (None if t is None else t.float().reshape(1) for t in tables)
        return neuron(x, v, rule, kept, thresholds, leaks)
    first, end = min(spanned), max(spanned) + 1
    span = (*x.shape[first:end], *[1] * (x.ndim - end))
    thresholds, leaks = (
        None if t is None else t.float().reshape(t.shape[-len(span) :]).expand(span).flatten()
        for t in tables
    )
    if (first, end) == (2, 3):
        return neuron(x, v, rule, kept, thresholds, leaks)
    step = math.prod(x.shape[1:first]), math.prod(span), math.prod(x.shape[end:])
    start = None if v is None else v.reshape(1, *step)
    spikes, potentials = neuron(x.reshape(len(x), *step), start, rule, kept, thresholds, leaks)
    return reshaped(spikes, x.shape), reshaped(potentials, (kept, *x.shape[1:]))


@capturable
def fire_from_rest(op: str, x: Tensor, constants: Constants) -> Tensor:
    """The spikes alone, which saves writing the potential."""
    check_currents(op, x, None, constants)
    if uses_reference(x):
        return reference.neuron(x, None, constants)[0]
    return fire_in_kernel(x, None, constants, 0)[0]


@capturable
def fire_sequence(
    op: str, x: Tensor, v: Tensor | None, constants: Constants, all_potentials: bool
) -> tuple[Tensor, Tensor]:
    check_currents(op, x, v, constants)
    v = None if v is None else v.to(reference.potential_dtype(x))
    if uses_reference(x):
        return reference.neuron(x, v, constants, all_potentials)
    start = None if v is None else v.unsqueeze(0)
    spikes, potentials = fire_in_kernel(x, start, constants, x.shape[0] if all_potentials else 1)
    return spikes, potentials if all_potentials else potentials.squeeze(0)


def if_neuron(
    x: Tensor,
    v: Tensor | None = None,
    *,
    threshold: float | Tensor = 1.0,
    strict: bool = False,
    reset: float | None = 0.0,
    surrogate: str = "sigmoid",
    alpha: float | None = None,
    detach_reset: bool = False,
    all_potentials: bool = False,
) -> tuple[Tensor, Tensor]:
    """Integrate and fire over the currents `x` of shape `[T, ...]`, from the potential `v`.

    Returns the spikes and the final potential, or with `all_potentials` that of every step.
    `reset=None` subtracts the threshold. Potentials are float32 for half-precision currents.
    A tensor as the threshold broadcasts over one step, and can learn.
    """
    constants = binary_constants(
        "if_neuron", threshold=threshold, strict=strict, reset=reset, surrogate=surrogate,
        alpha=alpha, detach_reset=detach_reset,
    )  # fmt: skip
    return fire_sequence("if_neuron", x, v, constants, all_potentials)


def lif_neuron(
    x: Tensor,
    v: Tensor | None = None,
    *,
    tau: float | Tensor = 2.0,
    decay_input: bool = True,
    decay: float | Tensor | None = None,
    threshold: float | Tensor = 1.0,
    strict: bool = False,
    reset: float | None = 0.0,
    surrogate: str = "sigmoid",
    alpha: float | None = None,
    detach_reset: bool = False,
    all_potentials: bool = False,
) -> tuple[Tensor, Tensor]:
    """`if_neuron` with a leak of `1 / tau` a step. `decay_input` divides the current by `tau`.

    Given a `decay`, each step is `decay * v + x` instead.
    """
    constants = binary_constants(
        "lif_neuron", tau=tau, decay_input=decay_input, decay=decay, threshold=threshold,
        strict=strict, reset=reset, surrogate=surrogate, alpha=alpha, detach_reset=detach_reset,
    )  # fmt: skip
    return fire_sequence("lif_neuron", x, v, constants, all_potentials)


def integer_neuron(
    x: Tensor,
    v: Tensor | None = None,
    *,
    levels: int = 4,
    decay: float | Tensor = 0.25,
    threshold: float | Tensor = 1.0,
    normalize: bool = False,
    detach_reset: bool = True,
    all_potentials: bool = False,
) -> tuple[Tensor, Tensor]:
    """Spikes of 0 to `levels`, or with `normalize` of 0 to 1 in so many steps; and the potential.

    Each step charges to `u = decay * v + x`, fires `round(clamp(u / threshold, 0, levels))` and
    subtracts so many thresholds. The gradient passes where nothing was clamped.
    """
    constants = integer_constants(
        "integer_neuron", levels=levels, decay=decay, threshold=threshold, normalize=normalize,
        detach_reset=detach_reset,
    )  # fmt: skip
    return fire_sequence("integer_neuron", x, v, constants, all_potentials)
