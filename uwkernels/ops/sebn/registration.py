"""SeBN, alone or fused with the shortcut and the neuron that follow it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels, uses_reference
from uwkernels.ops.checks import check_float, check_operand
from uwkernels.ops.layout import as_grid, is_channels_last, new_steps
from uwkernels.ops.library import fake, gradient, operator
from uwkernels.ops.neuron import reference as neuron_reference
from uwkernels.ops.neuron.operands import make_drive
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.sebn import reference


def _count(x: Tensor) -> int:
    """Elements in each step and channel."""
    return x.shape[1] * math.prod(x.shape[3:])


def _new_like(x: Tensor, steps: int) -> Tensor:
    return new_steps(x, (steps, *x.shape[1:]), is_channels_last(x))


def _new_table(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[2], dtype=torch.float32)


@operator
def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    last = is_channels_last(x)
    mean, var = _new_table(x), _new_table(x)
    kernels("sebn", x).moments(as_grid(x, last), last, mean, var)
    return mean, var


@fake(moments)
def _(x: Tensor) -> tuple[Tensor, Tensor]:
    return _new_table(x), _new_table(x)


@operator
def normalize(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    shortcut: Tensor | None,
    mean: Tensor,
    var: Tensor,
    n: float,
    eps: float,
    own_moments: bool,
    rule: Sequence[float] | None,
    steps: int,
) -> Tensor:
    """With `own_moments`, the gradient of `x` includes its path through `mean` and `var`."""
    last = is_channels_last(x)
    scale, shift = reference.scale_and_shift(mean, var, weight, bias, n, eps)
    out = _new_like(x, steps)
    if rule is None:
        kernels("sebn", x).affine(
            as_grid(x, last), scale, shift, None, None, last, as_grid(out, last)
        )
    else:
        drive = make_drive(x, scale, shift, shortcut, steps, last)
        kernels("neuron", x).fire(drive, Rule(*rule), last, as_grid(out, last), None)
    return out


@fake(normalize)
def _(x: Tensor, *others: Any) -> Tensor:
    return _new_like(x, others[-1])


@operator
def normalize_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    shortcut: Tensor | None,
    mean: Tensor,
    var: Tensor,
    n: float,
    eps: float,
    own_moments: bool,
    rule: Sequence[float] | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `x`, of the bias and weight stacked, and of the shortcut."""
    last = is_channels_last(x)
    scale, shift = reference.scale_and_shift(mean, var, weight, bias, n, eps)
    grad_x = _new_like(x, x.shape[0])
    grad_shortcut = _new_like(x, 0 if shortcut is None else x.shape[0])
    grid, grad_y = as_grid(x, last), as_grid(grad, last)
    if rule is None:
        sums = kernels("sebn", x).gradient_sums(grid, grad_y, last)
    else:
        drive = make_drive(x, scale, shift, shortcut, grad.shape[0], last)
        grad_spikes, grad_y = grad_y, as_grid(grad_x if shortcut is None else grad_shortcut, last)
        sums = kernels("neuron", x).fire_backward(
            drive, Rule(*rule), last, grad_spikes, None, grad_y, None
        )

    total, centred = sums[0], sums[1].addcmul_(mean, sums[0], value=-1)
    spread = var + eps
    if own_moments:
        per_element = scale / -max(_count(x), 1)
        slope = per_element * centred / spread
        offset = (per_element * total).addcmul_(slope, mean, value=-1)
    else:
        slope = offset = torch.zeros_like(scale)
    kernels("sebn", x).affine(grid, slope, offset, grad_y, scale, last, as_grid(grad_x, last))
    centred.mul_(torch.rsqrt(spread if n == 1 else n * spread))
    return grad_x, sums, grad_shortcut


@fake(normalize_backward)
def _(grad: Any, x: Tensor, weight: Tensor, bias: Any, shortcut: Any, *others: Any) -> Any:
    steps = x.shape[0]
    sums = weight.new_empty(2, *weight.shape)
    return _new_like(x, steps), sums, _new_like(x, 0 if shortcut is None else steps)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.constants = inputs[6:-1]


@gradient(normalize, _save)
def _(ctx: Any, grad: Tensor) -> Any:
    saved = ctx.saved_tensors
    grad_x, sums, grad_shortcut = normalize_backward(grad, *saved, *ctx.constants)
    return grad_x, sums[1], sums[0], None if saved[3] is None else grad_shortcut, *[None] * 7


def _check_constants(op: str, n: float, eps: float) -> None:
    if not (n > 0 and eps >= 0):
        raise ValueError(f"{op}: expected n > 0 and eps >= 0, got n={n} and eps={eps}")


def sebn_and_fire(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    n: float,
    rule: Rule | None = None,
    shortcut: Tensor | None = None,
    repeat: int = 1,
) -> Tensor:
    """`sebn`. With a `rule` it adds `shortcut`, repeats a single step, and returns the spikes."""
    check_float("sebn", "x", x)
    if x.ndim < 3 or x.shape[0] == 0:
        raise ValueError(f"sebn: expected x of shape [T, N, C, ...], got {list(x.shape)}")
    shape = (x.shape[0], x.shape[2])
    tables = {
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    for name, table in tables.items():
        check_operand("sebn", f"{name} ([T, C] of x)", table, shape, x.device)
    check_operand("sebn", "shortcut", shortcut, x.shape, x.device)
    _check_constants("sebn", n, eps)

    plain, wide = uses_reference(x), neuron_reference.potential_dtype(x)
    weight = x.new_ones(shape, dtype=wide) if weight is None else weight.to(wide)
    bias = x.new_zeros(shape, dtype=wide) if bias is None else bias.to(wide)
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("sebn: expected running_mean and running_var in evaluation, got None")
        mean, var = running_mean.to(wide), running_var.to(wide)
    elif x.numel() == 0:
        mean, var = torch.zeros_like(bias), torch.ones_like(bias)
    else:
        mean, var = reference.moments(x) if plain else moments(x.detach())
        for running, batch in ((running_mean, mean), (running_var, var)):
            if running is not None:
                running.lerp_(batch.detach().to(running.dtype), momentum)

    steps = x.shape[0] * repeat
    if not plain:
        constants = None if rule is None else list(rule)
        return normalize(x, weight, bias, shortcut, mean, var, n, eps, training, constants, steps)
    y = reference.affine(x, *reference.scale_and_shift(mean, var, weight, bias, n, eps))
    if rule is not None:
        currents = (y if shortcut is None else y + shortcut).expand(steps, *x.shape[1:])
        y = neuron_reference.neuron(currents, None, rule, False)[0]
    return y.to(x.dtype)


def sebn(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    n: float = 1,
) -> Tensor:
    """Normalise each step and channel of `x`, of shape `[T, N, C, ...]`, to variance `1 / n`.

    Statistics and parameters are `[T, C]`. Training updates the running statistics in place,
    with the biased variance.
    """
    return sebn_and_fire(x, running_mean, running_var, weight, bias, training, momentum, eps, n)


def fold_sebn(
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    n: float = 1,
) -> tuple[Tensor, Tensor]:
    """The weights `[T, out, in, kh, kw]` and biases `[T, out]` of a convolution and its SeBN."""
    op = "fold_sebn"
    check_float(op, "conv_weight", conv_weight, "out, in, kh, kw")
    check_float(op, "running_mean", running_mean, "T, C")
    shape, device = (running_mean.shape[0], conv_weight.shape[0]), conv_weight.device
    tables = {
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    for name, table in tables.items():
        check_operand(op, name, table, shape, device)
    check_operand(op, "conv_bias", conv_bias, shape[1:], device)
    _check_constants(op, n, eps)
    mean = running_mean if conv_bias is None else running_mean - conv_bias
    scale, shift = reference.scale_and_shift(mean, running_var, weight, bias, n, eps)
    return conv_weight * scale[:, :, None, None, None], shift
