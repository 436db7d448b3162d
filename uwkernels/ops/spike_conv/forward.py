"""The forward pass with its epilogue: on the bits, or densely where that is faster."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uwkernels.backends import kernels
from uwkernels.ops.affine import affine
from uwkernels.ops.geometry import Geometry, merge_groups
from uwkernels.ops.layout import as_table, in_layout, new_steps
from uwkernels.ops.library import fake, operator
from uwkernels.ops.neuron.operands import Firing
from uwkernels.ops.neuron.packed import fire_and_pack
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.packing.registration import new_words, unpack
from uwkernels.ops.spike_conv import reference


def arrange(weight: Tensor, shape: Geometry, dtype: torch.dtype) -> Tensor:
    """Weights `[1 or T, out, in, kh, kw]` in the order that their device's kernel reads."""
    backend = kernels("spike_conv", weight)
    merged = backend.kernel_shape(shape)
    return backend.arrange(merge_groups(weight, shape, merged), merged, dtype)


def dense(
    words: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry, channels_last: bool
) -> Tensor:
    spikes = unpack(words, shape.in_channels, weight.dtype, channels_last)
    with torch.autocast(words.device.type, enabled=False):
        return in_layout(reference.spike_conv2d(spikes, weight, bias, shape), channels_last)


def currents_dtype(weight: Tensor) -> torch.dtype:
    return torch.float32 if weight.dtype == torch.int8 else weight.dtype


def new_output(
    words: Tensor, dtype: torch.dtype, shape: Geometry, fires: bool, channels_last: bool
) -> Tensor:
    size = shape.output_shape(words)
    return new_words(words, size) if fires else new_steps(words, size, channels_last, dtype)


def sparse(
    words: Tensor,
    arranged: Tensor,
    shape: Geometry,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    firing: Firing | None,
    out: Tensor,
) -> Tensor:
    """Fill `out` with `conv * scale + shift + shortcut`, or with `firing` with the words fired."""
    if out.numel():
        backend = kernels("spike_conv", words)
        tables = as_table(scale, words.shape[0]), as_table(shift, words.shape[0])
        added = None if shortcut is None else shortcut.movedim(2, -1).contiguous()
        merged = backend.kernel_shape(shape)
        backend.convolve(words.contiguous(), arranged, merged, *tables, added, firing, out)
    return out


@operator
def fused_conv(
    words: Tensor,
    weight: Tensor,
    arranged: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    geometry: Sequence[int],
    rule: Sequence[float] | None,
    thresholds: Tensor | None = None,
    carried: Tensor | None = None,
) -> Tensor:
    """Convolution, norm, shortcut and, with a `rule`, firing and packing. For inference only.

    `weight` may be int8. Its step is then part of `scale`. The last two arguments are those of
    `Firing`.
    """
    shape, dtype = Geometry(*geometry), currents_dtype(weight)
    backend = kernels("spike_conv", words)
    firing = Firing(Rule(*rule), thresholds, carried) if rule else None
    if backend.prefers_dense(words, shape):
        sums = dense(words, weight.to(dtype), None, shape, True)
    elif firing is None or backend.can_fire(firing):
        out = new_output(words, dtype, shape, rule is not None, True)
        return sparse(words, arranged, shape, scale, shift, shortcut, firing, out)
    else:
        out = new_output(words, torch.float32, shape, False, True)
        sums = sparse(words, arranged, shape, None, None, None, None, out)
    if rule is not None:
        steps = words.shape[0]
        return fire_and_pack(sums, scale, shift, shortcut, rule, steps, thresholds, carried)
    currents = sums if scale is None or shift is None else affine(sums, scale, shift)
    return in_layout((currents if shortcut is None else currents + shortcut).to(dtype), True)


@fake(fused_conv)
def _(
    words: Tensor, weight: Tensor, arranged: Any, scale: Any, shift: Any, shortcut: Any,
    geometry: Sequence[int], rule: Any, *firing: Any,
) -> Tensor:  # fmt: skip
    return new_output(words, currents_dtype(weight), Geometry(*geometry), rule is not None, True)
