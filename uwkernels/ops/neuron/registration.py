"""The neuron ops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels, uses_reference
from uwkernels.ops.checks import check_float, check_operand
from uwkernels.ops.layout import as_line, is_channels_last, new_steps
from uwkernels.ops.library import capturable, fake, gradient, operator
from uwkernels.ops.neuron import reference
from uwkernels.ops.neuron.operands import Drive
from uwkernels.ops.neuron.rule import Rule, make_rule


def _lines(x: Tensor, *others: Tensor | None) -> list[Any]:
    last = is_channels_last(x)
    return [None if other is None else as_line(other, last) for other in (x, *others)]


def _new_like(x: Tensor, potentials: int) -> tuple[Tensor, Tensor]:
    """A tensor like `x`, and so many steps of potentials."""
    last = is_channels_last(x)
    shape = (potentials, *x.shape[1:])
    return new_steps(x, x.shape, last), new_steps(x, shape, last, torch.float32)


@operator
def neuron(
    x: Tensor, v: Tensor | None, rule: Sequence[float], potentials: int, leak: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Spikes, and the potentials of the last 0, 1 or T steps. `v` has one step.

    `leak`, a float32 scalar that can learn, takes the place of the rule's `1 / tau`.
    """
    outputs = _new_like(x, potentials)
    line, start, spikes, kept = _lines(x, v, outputs[0], outputs[1] if potentials else None)
    kernels("neuron", x).fire(Drive(line, start), Rule(*rule), False, spikes, kept, leak)
    return outputs


@fake(neuron)
def _(x: Tensor, v: Any, rule: Any, potentials: int, leak: Any = None) -> tuple[Tensor, Tensor]:
    return _new_like(x, potentials)


@operator
def neuron_backward(
    x: Tensor,
    v: Tensor | None,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    rule: Sequence[float],
    leak: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    outputs = _new_like(x, int(v is not None))
    wanted = outputs[0], None if v is None else outputs[1]
    line, start, *grads = _lines(x, v, grad_spikes, grad_potentials, *wanted)
    kernels("neuron", x).fire_backward(Drive(line, start), Rule(*rule), False, *grads, leak)
    return outputs


@fake(neuron_backward)
def _(x: Tensor, v: Tensor | None, *others: Any) -> tuple[Tensor, Tensor]:
    return _new_like(x, int(v is not None))


def _safe_from_writes(x: Tensor | None) -> Tensor | None:
    """A neuron in plain PyTorch keeps no input, so models go on to write `x += branch(x)`."""
    if type(x) is not Tensor:  # a compiler's stand-in, whose graph has no writes left
        return x
    origin = x if x._base is None else x._base
    if origin.grad_fn is not None:  # copying on the first write costs nothing until then
        return torch._lazy_clone(x.detach())
    # That write would move the tensor, and a CUDA graph's input must stay where it is.
    return x if origin.requires_grad else x.detach().clone()  # autograd forbids writes to a leaf


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, v, ctx.rule, ctx.potentials, leak = inputs
    # Potentials are cheaper to recompute than to keep.
    ctx.save_for_backward(_safe_from_writes(x), _safe_from_writes(v), leak)
    ctx.set_materialize_grads(False)


def _leak_gradient(x: Tensor, v: Tensor | None, leak: Tensor, grad_x: Tensor, rule: Rule) -> Tensor:
    """A charge's slope in the leak is any decayed current less the potential above rest."""
    after = neuron(x, v, list(rule), x.shape[0], leak)[1]
    first = torch.full_like(after[:1], rule.rest) if v is None else v
    total = leak.new_zeros(())
    for steps, before in ((slice(1), first), (slice(1, None), after[:-1])):
        slope = x[steps] - (before - rule.rest) if rule.decay_input else rule.rest - before
        total = total + (slope * grad_x[steps]).sum()
    return total / leak if rule.decay_input else total


@gradient(neuron, _save)
def _(ctx: Any, grad_spikes: Tensor | None, grad_potentials: Tensor | None) -> Any:
    x, v, leak = ctx.saved_tensors
    if leak is not None:
        x = x.float()  # so that its gradient is not rounded before the leak's sum
    if grad_spikes is None:
        grad_spikes = torch.zeros_like(x)
    grad_potentials = grad_potentials if ctx.potentials else None
    grad_x, grad_v = neuron_backward(x, v, grad_spikes, grad_potentials, ctx.rule, leak)
    grad_leak = None if leak is None else _leak_gradient(x, v, leak, grad_x, Rule(*ctx.rule))
    return grad_x, None if v is None else grad_v, None, None, grad_leak


def check_currents(op: str, x: Tensor, v: Tensor | None) -> None:
    check_float(op, "x", x)
    if x.ndim == 0 or x.shape[0] == 0:
        raise ValueError(f"{op}: expected x of shape [T, ...] with T >= 1, got {list(x.shape)}")
    check_operand(op, "v", v, x.shape[1:], x.device)


@capturable
def fire_from_rest(op: str, x: Tensor, rule: Rule) -> Tensor:
    """The spikes alone, which saves writing the potential."""
    check_currents(op, x, None)
    if uses_reference(x):
        return reference.neuron(x, None, rule, False)[0]
    return neuron(x, None, list(rule), 0)[0]


@capturable
def fire_sequence(
    op: str, x: Tensor, v: Tensor | None, all_potentials: bool, **constants: Any
) -> tuple[Tensor, Tensor]:
    check_currents(op, x, v)
    rule = make_rule(op, **constants)
    v = None if v is None else v.to(reference.potential_dtype(x))
    if uses_reference(x):
        return reference.neuron(x, v, rule, all_potentials)
    start = None if v is None else v.unsqueeze(0)
    spikes, potentials = neuron(x, start, list(rule), x.shape[0] if all_potentials else 1)
    return spikes, potentials if all_potentials else potentials.squeeze(0)


def if_neuron(
    x: Tensor,
    v: Tensor | None = None,
    *,
    threshold: float = 1.0,
    reset: float | None = 0.0,
    surrogate: str = "sigmoid",
    alpha: float | None = None,
    detach_reset: bool = False,
    all_potentials: bool = False,
) -> tuple[Tensor, Tensor]:
    """Integrate and fire over the currents `x` of shape `[T, ...]`, from the potential `v`.

    Returns the spikes and the final potential, or with `all_potentials` that of every step.
    `reset=None` subtracts the threshold. Potentials are float32 for half-precision currents.
    """
    return fire_sequence(
        "if_neuron", x, v, all_potentials, threshold=threshold, reset=reset,
        surrogate=surrogate, alpha=alpha, detach_reset=detach_reset,
    )  # fmt: skip


def lif_neuron(
    x: Tensor,
    v: Tensor | None = None,
    *,
    tau: float = 2.0,
    decay_input: bool = True,
    threshold: float = 1.0,
    reset: float | None = 0.0,
    surrogate: str = "sigmoid",
    alpha: float | None = None,
    detach_reset: bool = False,
    all_potentials: bool = False,
) -> tuple[Tensor, Tensor]:
    """`if_neuron` with a leak of `1 / tau` a step. `decay_input` divides the current by `tau`."""
    return fire_sequence(
        "lif_neuron", x, v, all_potentials, tau=tau, decay_input=decay_input, threshold=threshold,
        reset=reset, surrogate=surrogate, alpha=alpha, detach_reset=detach_reset,
    )  # fmt: skip
