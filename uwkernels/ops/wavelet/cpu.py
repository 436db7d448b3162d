"""Calls the C++ kernels of the wavelet ops, which work in float32."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened_output
from uwkernels.ops.wavelet.filters import Filters
from uwkernels.ops.wavelet.layout import is_channels_last
from uwkernels.ops.wavelet.levels import level_factor, pyramid

_NO_BRANCH = (None, None, None)


def haar(image: Tensor, bands: Tensor, mode: str, channels_last: bool) -> None:
    with widened_output(image if mode == "inverse" else bands) as out:
        operands = (out, bands.float()) if mode == "inverse" else (image.float(), out)
        native().haar(*operands, mode, channels_last)


def _branches(filters: Filters | None, level: int) -> tuple[Sequence[Tensor | None], ...]:
    """The weight, scale and bias of a level's bands, and those of its base branch."""
    if filters is None:
        return _NO_BRANCH, _NO_BRANCH
    weights, scales, bias, _ = filters
    base = (weights[-1], scales[-1], bias) if filters.has_base and not level else _NO_BRANCH
    return (weights[level], scales[level], None), base


def _cascade(
    source: Tensor,
    filters: Filters,
    target: Tensor | None,
    x: Tensor | None = None,
    grads: Filters | None = None,
) -> None:
    """The forward pass or, given the forward pass's `x`, the backward pass."""
    levels, filters = filters.levels, filters.map(Tensor.float)
    sources = pyramid(source.float(), levels, haar)
    inputs = [None] * levels if x is None or grads is None else pyramid(x.float(), levels, haar)
    out = None
    for level in reversed(range(levels)):
        coarse = out
        if target is not None:
            out = torch.empty_like(sources[level]) if level else target
        native().wavelet_level(
            *(sources[level], out, coarse, inputs[level]),
            *_branches(filters, level),
            *_branches(grads, level),
            *(filters.size, level_factor(level), x is not None, is_channels_last(source)),
        )


def convolve(x: Tensor, filters: Filters, y: Tensor) -> None:
    with widened_output(y) as out:
        _cascade(x, filters, out)


def convolve_backward(
    grad: Tensor, x: Tensor, filters: Filters, grad_x: Tensor | None, grads: Filters | None
) -> None:
    with ExitStack() as stack:

        def wide(out: Tensor) -> Tensor:
            return stack.enter_context(widened_output(out))

        target = None if grad_x is None else wide(grad_x)
        _cascade(grad, filters, target, x, None if grads is None else grads.map(wide))
