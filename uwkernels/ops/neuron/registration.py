"""The neuron op and its gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels
from uwkernels.ops.layout import as_grid, as_line, is_channels_last, new_steps
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.neuron.normalized import Reading, currents_gradient, norm_behind
from uwkernels.ops.neuron.operands import ByChannel, Drive
from uwkernels.ops.neuron.rule import Rule


def _grids(tables: ByChannel, x: Tensor, *others: Tensor | None) -> tuple[bool, list[Any]]:
    """Whether the kernel has channels across its lanes, and the tensors as it takes them."""
    last, varies = is_channels_last(x), tables.channels != 1
    view = as_grid if varies else as_line
    return last and varies, [None if each is None else view(each, last) for each in (x, *others)]


def _new_like(x: Tensor, potentials: int) -> tuple[Tensor, Tensor]:
    """A tensor like `x`, and so many steps of potentials."""
    last = is_channels_last(x)
    shape = (potentials, *x.shape[1:])
    return new_steps(x, x.shape, last), new_steps(x, shape, last, torch.float32)


@operator
def neuron(
    x: Tensor,
    v: Tensor | None,
    rule: Sequence[float],
    potentials: int,
    thresholds: Tensor | None,
    leaks: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Spikes, and the potentials of the last 0, 1 or T steps. `v` has one step.

    The last two arguments are those of `ByChannel`.
    """
    outputs, tables = _new_like(x, potentials), ByChannel.of(thresholds, leaks)
    last, (grid, start, spikes, kept) = _grids(
        tables, x, v, outputs[0], outputs[1] if potentials else None
    )
    kernels("neuron", x).fire(Drive(grid, start), Rule(*rule), last, spikes, kept, tables)
    return outputs


@fake(neuron)
def _(x: Tensor, v: Any, rule: Any, potentials: int, *tables: Any) -> tuple[Tensor, Tensor]:
    return _new_like(x, potentials)


def _new_gradients(x: Tensor, v: Tensor | None, tables: ByChannel, learns: bool) -> Any:
    of_tables = x.new_empty(2, tables.channels if learns else 0, dtype=torch.float32)
    return *_new_like(x, int(v is not None)), of_tables


@operator
def neuron_backward(
    x: Tensor,
    v: Tensor | None,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    rule: Sequence[float],
    thresholds: Tensor | None,
    leaks: Tensor | None,
    learns: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x` and `v`, and if it `learns` those of the thresholds and leaks."""
    tables = ByChannel.of(thresholds, leaks, learns)
    grad_x, grad_v, grad_tables = _new_gradients(x, v, tables, learns)
    last, (grid, start, *grads) = _grids(
        tables, x, v, grad_spikes, grad_potentials, grad_x, None if v is None else grad_v
    )
    sums = kernels("neuron", x).fire_backward(Drive(grid, start), Rule(*rule), last, *grads, tables)
    if learns:
        torch.sum(sums, (1, 2), out=grad_tables)
    return grad_x, grad_v, grad_tables


@fake(neuron_backward)
def _(
    x: Tensor, v: Tensor | None, grad_spikes: Any, grad_potentials: Any, rule: Any,
    thresholds: Tensor | None, leaks: Tensor | None, learns: bool,
) -> Any:  # fmt: skip
    return _new_gradients(x, v, ByChannel(thresholds, leaks), learns)


def safe_from_writes(x: Tensor | None) -> Tensor | None:
    """A neuron in plain PyTorch keeps no input, so models go on to write `x += branch(x)`."""
    if type(x) is not Tensor:  # a compiler's stand-in, whose graph has no writes left
        return x
    origin = x if x._base is None else x._base
    if origin.grad_fn is not None:  # copying on the first write costs nothing until then
        return torch._lazy_clone(x.detach())
    # That write would move the tensor, and a CUDA graph's input must stay where it is.
    return x if origin.requires_grad else x.detach().clone()  # autograd forbids writes to a leaf


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, v, ctx.rule, ctx.potentials, thresholds, leaks = inputs
    ctx.learned = [table is not None and table.requires_grad for table in (thresholds, leaks)]
    ctx.set_materialize_grads(False)
    norm = norm_behind(x) if v is None and thresholds is None and leaks is None else None
    ctx.reading = norm and Reading(x.shape, x.stride(), norm.handover)
    if norm is not None:
        ctx.save_for_backward(norm.x, norm.tables)
    else:  # potentials are cheaper to recompute than to keep
        ctx.save_for_backward(safe_from_writes(x), safe_from_writes(v), thresholds, leaks)


@gradient(neuron, _save)
def _(ctx: Any, grad_spikes: Tensor | None, grad_potentials: Tensor | None) -> Any:
    x, *others = ctx.saved_tensors
    if grad_spikes is None:
        grad_spikes = x.new_zeros(ctx.reading.shape) if ctx.reading else torch.zeros_like(x)
    grad_potentials = grad_potentials if ctx.potentials else None
    if ctx.reading:
        grads = grad_spikes, grad_potentials
        return currents_gradient(x, others[0], ctx.reading, *grads, ctx.rule), *[None] * 5
    v, thresholds, leaks = others
    grad_x, grad_v, grad_tables = neuron_backward(
        x, v, grad_spikes, grad_potentials, ctx.rule, thresholds, leaks, any(ctx.learned)
    )
    of_tables = (grad_tables[row] if learns else None for row, learns in enumerate(ctx.learned))
    return grad_x, None if v is None else grad_v, None, None, *of_tables
