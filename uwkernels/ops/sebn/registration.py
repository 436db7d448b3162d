"""SeBN, alone or fused with the shortcut and the neuron that follow it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels, native
from uwkernels.ops.layout import as_grid, is_channels_last, new_steps
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.neuron.normalized import note_norm
from uwkernels.ops.neuron.operands import make_drive
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.packing.packed import new_edge
from uwkernels.ops.packing.registration import new_words, words_grid


def _new_like(x: Tensor, steps: int) -> Tensor:
    return new_steps(x, (steps, *x.shape[1:]), is_channels_last(x))


def _new_tables(x: Tensor) -> Tensor:
    return x.new_empty(4, x.shape[0], x.shape[2], dtype=torch.float32)


@operator
def batch_tables(x: Tensor, weight: Tensor, bias: Tensor, n: float, eps: float) -> Tensor:
    """`reference.tables` for the moments of `x`."""
    last, tables = is_channels_last(x), _new_tables(x)
    affine = weight.contiguous(), bias.contiguous()
    kernels("sebn", x).batch_tables(as_grid(x, last), last, *affine, n, eps, tables)
    return tables


@fake(batch_tables)
def _(x: Tensor, *others: Any) -> Tensor:
    return _new_tables(x)


@operator
def evaluate(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, n: float, eps: float
) -> Tensor:
    """The norm with given statistics in one native call: for float32 on a CPU, with no gradient."""
    last = is_channels_last(x)
    y = new_steps(x, x.shape, last)
    native().evaluate(as_grid(x, last), mean, var, weight, bias, n, eps, last, as_grid(y, last))
    return y


@fake(evaluate)
def _(x: Tensor, *others: Any) -> Tensor:
    return _new_like(x, x.shape[0])


def _new_outputs(x: Tensor, steps: int, packed: bool) -> tuple[Tensor, Tensor]:
    shape = (steps, *x.shape[1:])
    if packed:
        return new_edge(x, shape), new_words(x, shape)
    return _new_like(x, steps), x.new_empty(0, dtype=torch.int32)


@operator
def normalize(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    shortcut: Tensor | None,
    tables: Tensor,
    n: float,
    eps: float,
    own_moments: bool,
    rule: Sequence[float] | None,
    steps: int,
    packed: bool,
) -> tuple[Tensor, Tensor]:
    """The result and no words, or with `packed` an edge and the words.

    `weight` and `bias` are already in `tables`, and are here to receive their gradients. With
    `own_moments`, the gradient of `x` includes its path through the mean and variance.
    """
    last = packed or is_channels_last(x)
    y, words = _new_outputs(x, steps, packed)
    if rule is None:
        grid, out = as_grid(x, last), as_grid(y, last)
        kernels("sebn", x).affine(grid, tables[2], tables[3], None, None, last, out)
    else:
        drive = make_drive(x, tables[2], tables[3], shortcut, steps, last)
        spikes = words_grid(words, drive.x) if packed else as_grid(y, last)
        kernels("neuron", x).fire(drive, Rule(*rule), last, spikes, None)
    return y, words


@fake(normalize)
def _(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _new_outputs(x, *others[-2:])


def _new_gradients(x: Tensor, shortcut: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    steps = x.shape[0]
    return _new_like(x, steps), _new_tables(x), _new_like(x, 0 if shortcut is None else steps)


@operator
def normalize_backward(
    grad: Tensor,
    x: Tensor,
    shortcut: Tensor | None,
    tables: Tensor,
    n: float,
    eps: float,
    own_moments: bool,
    rule: Sequence[float] | None,
    sums: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient of `x`, tables that begin with the weight's and bias's, and the shortcut's.

    `sums` are those of `gradient_sums`, if they are known already.
    """
    backend, last = kernels("sebn", x), is_channels_last(x)
    grad_x, grad_tables, grad_shortcut = _new_gradients(x, shortcut)
    grid, grad_y, out = as_grid(x, last), as_grid(grad, last), as_grid(grad_x, last)
    scale, shift = tables[2], tables[3]
    if rule is None:
        sums = backend.gradient_sums(grid, grad_y, last) if sums is None else sums
    else:
        drive = make_drive(x, scale, shift, shortcut, grad.shape[0], last)
        grad_spikes, grad_y = grad_y, out if shortcut is None else as_grid(grad_shortcut, last)
        sums = kernels("neuron", x).fire_backward(
            drive, Rule(*rule), last, grad_spikes, None, grad_y, None
        )
    share = 1 / max(grid.shape[1] * grid.shape[2], 1) if own_moments else 0.0
    backend.gradient_tables(sums, tables, n, eps, share, grad_tables)
    backend.affine(grid, grad_tables[2], grad_tables[3], grad_y, scale, last, out)
    return grad_x, grad_tables, grad_shortcut


@fake(normalize_backward)
def _(grad: Any, x: Tensor, shortcut: Tensor | None, *others: Any) -> Any:
    return _new_gradients(x, shortcut)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    x, _, _, shortcut, tables, *ctx.constants = inputs[:-2]
    ctx.save_for_backward(x, shortcut, tables)
    ctx.handover = note_norm(output[0], x, tables) if ctx.constants[-1] is None else None
    ctx.set_materialize_grads(False)  # or autograd would fill zeros the size of the words


@gradient(normalize, _save)
def _(ctx: Any, grad: Tensor | None, _: None) -> Any:
    if grad is None:
        return (None,) * 11
    x, shortcut, tables = ctx.saved_tensors
    options = *ctx.constants, ctx.handover and ctx.handover.take_sums(grad)
    grad_x, grads, grad_shortcut = normalize_backward(grad, x, shortcut, tables, *options)
    return grad_x, grads[0], grads[1], None if shortcut is None else grad_shortcut, *[None] * 7
