"""A norm and the neuron that reads its result, joined for the backward pass on a CPU.

A model calls the two separately, often with reshapes between them, and may read the norm's result
elsewhere too. So that result is still written, and autograd's graph stays as it is. But the neuron
does not keep it: it computes its currents again from what the norm keeps. On the way back it also
adds up the sums that the norm's gradient needs, which saves the norm a pass.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.backends import uses_cpu_kernels
from uwkernels.ops.layout import as_grid, is_channels_last, new_steps
from uwkernels.ops.library import fake, needs_dispatcher, operator
from uwkernels.ops.neuron import cpu
from uwkernels.ops.neuron.operands import make_drive
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.transposing import made_contiguous


@dataclass
class Handover:
    """What the neuron's backward pass leaves for the norm's."""

    grad: Tensor | None = None  # laid out as the norm's result
    sums: Tensor | None = None  # of `grad` and of `grad * x`, as `[2, T, parts, C]`

    def take_sums(self, arrived: Tensor) -> Tensor | None:
        """None if the gradient has changed on its way, as when the result had another reader."""
        grad, sums, self.grad, self.sums = self.grad, self.sums, None, None
        if grad is None or needs_dispatcher([arrived]) or arrived._version:
            return None
        is_same = arrived.data_ptr() == grad.data_ptr() and _walk(arrived) == _walk(grad)
        return sums if is_same else None


@dataclass
class Norm:
    x: Tensor  # `[1 or T, N, C, ...]`
    tables: Tensor  # `[4, 1 or T, C]`, which end with the scale and the shift
    handover: Handover = field(default_factory=Handover)


class Reading(NamedTuple):
    """How a neuron sees a norm's result."""

    shape: torch.Size
    strides: tuple[int, ...]
    handover: Handover


# By the memory of each norm's result, which all its views share.
_norms: weakref.WeakKeyDictionary[Any, Norm] = weakref.WeakKeyDictionary()


def _is_plain(x: Tensor) -> bool:
    if needs_dispatcher([x]) or not (x.is_cpu and x.dtype == torch.float32 and uses_cpu_kernels()):
        return False
    # Checkpointing runs a part twice, and both runs must keep the same tensors.
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is None


def _walk(x: Tensor) -> list[tuple[int, int]]:
    return [pair for pair in zip(x.shape, x.stride(), strict=True) if pair[0] > 1]


def _outermost_first(strides: Sequence[int]) -> list[int]:
    return [0, *sorted(range(1, len(strides)), key=lambda dim: -strides[dim])]


def note_norm(result: Tensor, x: Tensor, tables: Tensor) -> Handover | None:
    if not (_is_plain(result) and result.numel()):
        return None
    norm = _norms[result.untyped_storage()] = Norm(x.detach(), tables)
    return norm.handover


def norm_behind(currents: Tensor) -> Norm | None:
    """The norm of whose whole, unchanged result these currents are a view, with time outermost."""
    norm = _norms.get(currents.untyped_storage()) if _is_plain(currents) else None
    if norm is None or currents._version or currents.numel() != norm.x.numel():
        return None
    steps, (own_steps, images) = len(currents), norm.x.shape[:2]
    has_steps = own_steps == steps or (own_steps == 1 and images % steps == 0)
    is_dense = currents.permute(_outermost_first(currents.stride())).is_contiguous()
    return norm if has_steps and is_dense else None


def _new_gradients(x: Tensor) -> tuple[Tensor, Tensor]:
    return new_steps(x, x.shape, is_channels_last(x)), x.new_empty(2, len(x), 1, x.shape[2])


@operator
def normalized_neuron_backward(
    x: Tensor,
    tables: Tensor,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    rule: Sequence[float],
) -> tuple[Tensor, Tensor]:
    """What a `Handover` holds. The gradients are contiguous, in the order of the norm's memory."""
    steps, last = len(grad_spikes), is_channels_last(x)
    grad, sums = _new_gradients(x)
    maps, out = (each.reshape(steps, -1, *x.shape[2:]) for each in (x, grad))

    def grid(given: Tensor) -> Tensor:
        strides = out[0].numel(), *out.stride()[1:]
        return as_grid(given.as_strided((len(given), *out.shape[1:]), strides), last)

    drive = make_drive(maps, tables[2], tables[3], None, steps, last)
    grads = grid(grad_spikes), None if grad_potentials is None else grid(grad_potentials)
    parts = cpu.fire_backward(drive, Rule(*rule), last, *grads, as_grid(out, last), None)
    assert parts is not None
    torch.sum(parts.view(2, len(x), -1, x.shape[2]), 2, keepdim=True, out=sums)
    return grad, sums


@fake(normalized_neuron_backward)
def _(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _new_gradients(x)


def currents_gradient(
    x: Tensor,
    tables: Tensor,
    reading: Reading,
    grad_spikes: Tensor,
    grad_potentials: Tensor | None,
    rule: Sequence[float],
) -> Tensor:
    """`neuron_backward` from rest, for the currents that a norm made of `x`."""
    order = _outermost_first(reading.strides)
    grad_spikes = made_contiguous(grad_spikes.permute(order))
    if grad_potentials is not None:
        grad_potentials = made_contiguous(grad_potentials.permute(order))
    grad, sums = normalized_neuron_backward(x, tables, grad_spikes, grad_potentials, rule)
    reading.handover.grad, reading.handover.sums = grad, sums
    return grad.as_strided(reading.shape, reading.strides)
