"""SeBN as users call it: the checks, the running statistics, and folding."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import uses_reference, uses_triton
from uwkernels.ops.affine import affine
from uwkernels.ops.checks import as_number, check_float, check_operand, check_required
from uwkernels.ops.layout import in_layout, is_channels_last
from uwkernels.ops.library import capturable
from uwkernels.ops.neuron import reference as neuron_reference
from uwkernels.ops.neuron.rule import Constants, Rule
from uwkernels.ops.norm_activation.registration import norm_activation, supports
from uwkernels.ops.packing import PackedSpikes
from uwkernels.ops.remembering import remembered
from uwkernels.ops.sebn import reference
from uwkernels.ops.sebn.registration import batch_tables, evaluate, normalize

_TABLES = [f"{name} ([T, C])" for name in ("weight", "bias", "running_mean", "running_var")]


def _constants(op: str, n: float, eps: float) -> tuple[float, float]:
    n, eps = as_number(op, "n", n), as_number(op, "eps", eps)
    if not (n > 0 and eps >= 0):
        raise ValueError(f"{op}: expected n > 0 and eps >= 0, got n={n} and eps={eps}")
    return n, eps


@remembered
def _checked(
    x: Tensor, tables: tuple[Tensor | None, ...], shortcut: Tensor | None, n: float, eps: float
) -> tuple[float, float]:
    check_float("sebn", "x", x)
    if x.ndim < 3 or x.shape[0] == 0:
        raise ValueError(f"sebn: expected x of shape [T, N, C, ...], got {list(x.shape)}")
    for name, table in zip(_TABLES, tables, strict=True):
        check_operand("sebn", name, table, (x.shape[0], x.shape[2]), x.device)
    check_operand("sebn", "shortcut", shortcut, x.shape, x.device)
    return _constants("sebn", n, eps)


def _as(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)  # asking is quicker than `to`


def _needs_gradient(*operands: Tensor) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in operands)


def _suits_norm_activation(x: Tensor, weight: Tensor) -> bool:
    """With no potentials to carry, its kernels are quicker than SeBN's, and they read bfloat16."""
    return is_channels_last(x) and supports(x[0], weight)


def track(statistics: tuple[Tensor | None, Tensor | None], moments: Any, momentum: float) -> None:
    for row, running in enumerate(statistics):
        if running is not None:
            running.lerp_(moments[row].detach().to(running.dtype), momentum)


@capturable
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
    packed: bool = False,
) -> Any:
    """`sebn`. With a `rule` it adds `shortcut`, repeats a single step, and returns the spikes.

    Those are `PackedSpikes` if `packed` is set and a kernel serves `x`.
    """
    n, eps = _checked(x, (weight, bias, running_mean, running_var), shortcut, n, eps)
    shape = (x.shape[0], x.shape[2])
    plain, wide = uses_reference(x), neuron_reference.potential_dtype(x)
    weight = x.new_ones(shape, dtype=wide) if weight is None else _as(weight, wide)
    bias = x.new_zeros(shape, dtype=wide) if bias is None else _as(bias, wide)
    is_one_step = shape[0] * repeat == 1 and rule is not None and shortcut is None and not packed
    if training and is_one_step and _suits_norm_activation(x, weight):
        assert rule is not None
        gain = weight.flatten() * n**-0.5
        y, tables = norm_activation(x.squeeze(0), gain, bias.flatten(), eps, list(rule))
        track((running_mean, running_var), tables, as_number("sebn", "momentum", momentum))
        return y.unsqueeze(0)
    if packed and not plain and not is_channels_last(x):
        x = in_layout(x, True)
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("sebn: expected running_mean and running_var in evaluation, got None")
        given = _as(running_mean, wide), _as(running_var, wide), weight, bias
        is_simple = not plain and rule is None and x.dtype == torch.float32 and not uses_triton(x)
        if is_simple and not _needs_gradient(x, weight, bias):
            return evaluate(x, *given, n, eps)
        tables = reference.tables(*given, n, eps)
    elif x.numel() == 0:
        tables = reference.tables(
            torch.zeros_like(bias), torch.ones_like(bias), weight, bias, n, eps
        )
    else:
        if plain:
            tables = reference.tables(*reference.moments(x), weight, bias, n, eps)
        else:
            tables = batch_tables(x.detach(), weight.detach(), bias.detach(), n, eps)
        track((running_mean, running_var), tables, as_number("sebn", "momentum", momentum))

    steps = x.shape[0] * repeat
    if plain:
        y = affine(x, tables[2], tables[3])
        if rule is not None:
            currents = (y if shortcut is None else y + shortcut).expand(steps, *x.shape[1:])
            y = neuron_reference.neuron(currents, None, Constants(rule))[0]
        return y.to(x.dtype)
    constants = n, eps, bool(training), None if rule is None else list(rule)
    y, words = normalize(x, weight, bias, shortcut, tables.detach(), *constants, steps, packed)
    return PackedSpikes(words, x.shape[2], y if y.requires_grad else None) if packed else y


def affine_and_fire(x: Tensor, scale: Tensor | None, shift: Tensor | None, *firing: Any) -> Any:
    """`sebn_and_fire` with `[T, C]` tables, which may have gradients, in place of statistics."""
    mean = x.new_zeros((x.shape[0], x.shape[2]), dtype=torch.float32)
    return sebn_and_fire(x, mean, torch.ones_like(mean), scale, shift, False, 0.0, 0.0, 1, *firing)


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
    for name, table in zip(_TABLES, (weight, bias, running_mean, running_var), strict=True):
        check_required(op, name, table, shape, device)
    n, eps = _constants(op, n, eps)
    check_operand(op, "conv_bias", conv_bias, shape[1:], device)
    mean = running_mean if conv_bias is None else running_mean - conv_bias
    scale, shift = reference.scale_and_shift(mean, running_var, weight, bias, n, eps)
    return conv_weight * scale[:, :, None, None, None], shift
