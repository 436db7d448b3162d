"""The shapes of a step's results, as formulas of its arguments' shapes.

With these, a size that the model reads does not depend on a tensor that fusion removes. A step
that has no rule here gets sizes that are read from its results when the program runs.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uwkernels.freezing.program.functions import FUNCTIONS, kind_of
from uwkernels.freezing.program.sizes import Size, apply, example_of, product, quotient
from uwkernels.freezing.program.steps import Step, Value
from uwkernels.freezing.program.views import listed, permutation

Shape = list[Size | None]  # None for a size that no rule gives
_SAME_SHAPE = ("identity", "contiguous", "to", "in_order", "ops.scale_shift", "ops.spike_denoise")
_SAME_SHAPE_TOO = ("ops.pack_spikes", "ops.unpack_spikes", "dropout", "bernoulli", "rand_like")


def infer_shape(step: Step, index: int, actual: Sequence[int]) -> Shape:
    """That of the result at `index`. What does not agree with its `actual` shape is unknown."""
    try:
        shape = _rule(step, index, actual)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError):
        shape = None  # another form of call than the usual one
    if shape is None or len(shape) != len(actual):
        return [None] * len(actual)
    agrees = [
        type(example_of(size)) is int and example_of(size) == n
        for size, n in zip(shape, actual, strict=True)
    ]
    return [size if holds else None for size, holds in zip(shape, agrees, strict=True)]


def _rule(step: Step, index: int, actual: Sequence[int]) -> Sequence[Any] | None:
    name, first = step.name, step.argument(0, "input")
    function = FUNCTIONS.get(step.op)
    if name in ("cat", "stack", "ops.concat_channels"):
        return _joined(step)
    if name in ("zeros", "ones", "empty", "rand", "randn", "full"):
        return list(step.argument(0, "size")) if name == "full" else listed(step, 0, "size")
    if kind_of(step.op) == "elementwise" and not (function and function.out_of_place):
        given = (*step.args, *step.kwargs.values())
        return _broadcast([x.shape for x in given if isinstance(x, Value | Tensor)])
    shape = list(first.shape)
    if kind_of(step.op) in ("elementwise", "same shape") or name in _SAME_SHAPE + _SAME_SHAPE_TOO:
        return shape
    if (order := permutation(step)) is not None:
        return [shape[dim] for dim in order]
    if kind_of(step.op) == "view" or name == "repeat":
        return _viewed(step, shape, actual)
    if name == "words":
        return [*shape[:2], *shape[3:], actual[-1] if isinstance(shape[2], int) else None]
    if name == "ops.fire":
        return shape if index == 0 or step.argument(3, "all_potentials") else shape[1:]
    if name == "ops.split_channels":
        return [*shape[:2], step.argument(1, "sizes")[index], *shape[3:]]
    if name == "ops.upsample_spikes":
        return [*shape[:3], *(apply("mul", n, step.argument(1, "factor")) for n in shape[3:])]
    if name in ("sum", "mean", "amax", "amin"):
        return _reduced(step, shape)
    if name == "linear":
        return [*shape[:-1], step.argument(1, "weight").shape[0]]
    if name == "matmul" and min(first.ndim, step.args[1].ndim) >= 2:
        other = step.args[1].shape
        return [*_broadcast([shape[:-2], other[:-2]]), shape[-2], other[-1]]
    if name in ("conv1d", "conv2d", "ops.spike_conv2d"):
        return _convolved(step, shape)
    return _resampled(step, shape, actual)


def _broadcast(shapes: list[Any]) -> list[Size]:
    result: list[Size] = []
    for dim in range(-max(map(len, shapes)), 0):
        sizes = [shape[dim] for shape in shapes if len(shape) >= -dim and shape[dim] != 1]
        size = next((n for n in sizes if isinstance(n, int)), sizes[0] if sizes else 1)
        for other in sizes if not isinstance(size, int) else ():
            size = apply("max", size, other)
        result.append(size)
    return result


def _joined(step: Step) -> list[Size]:
    parts = step.argument(0, "parts" if step.name == "ops.concat_channels" else "tensors")
    dim = (
        2
        if step.name == "ops.concat_channels"
        else step.argument(1, "dim", step.kwargs.get("axis", 0))
    )
    shape = list(parts[0].shape)
    if step.name == "stack":
        shape.insert(dim % (len(shape) + 1), len(parts))
    for part in parts[1:] if step.name != "stack" else ():
        shape[dim] = apply("add", shape[dim], part.shape[dim])
    return shape


def _filled_in(sizes: list[Size], total: Size) -> list[Size]:
    """With a -1 worked out."""
    known = product(size for size in sizes if size != -1)
    missing = quotient(total, known) if -1 in sizes else None
    return [size if size != -1 else missing or apply("floordiv", total, known) for size in sizes]


def _viewed(step: Step, shape: list[Any], actual: Sequence[int]) -> Sequence[Any] | None:
    name = step.name
    if name in ("view", "reshape"):
        return _filled_in(listed(step, 1, "shape", "size"), product(shape))
    if name == "flatten":
        start, end = (
            step.argument(*at) % len(shape) for at in ((1, "start_dim", 0), (2, "end_dim", -1))
        )
        return [*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :]]
    if name in ("expand", "repeat"):
        sizes = listed(step, 1, "size", "repeats")
        old = [1] * (len(sizes) - len(shape)) + shape
        if name == "repeat":
            return [apply("mul", *pair) for pair in zip(old, sizes, strict=True)]
        return [before if size == -1 else size for before, size in zip(old, sizes, strict=True)]
    if name == "getitem":
        return _indexed(shape, step.args[1] if isinstance(step.args[1], tuple) else (step.args[1],))
    if name == "squeeze":  # the recorder has made the program expect which sizes are 1
        dim = step.argument(1, "dim")
        chosen = range(len(shape)) if dim is None else [dim % len(shape)]
        return [n for at, n in enumerate(shape) if at not in chosen or example_of(n) != 1]
    if name == "unsqueeze":
        dim = step.argument(1, "dim") % (len(shape) + 1)
        return [*shape[:dim], 1, *shape[dim:]]
    dim = step.argument(2 if name in ("chunk", "split") else 1, "dim", 0) % len(shape)
    if name == "unflatten":
        return [
            *shape[:dim],
            *_filled_in(list(step.argument(2, "sizes")), shape[dim]),
            *shape[dim + 1 :],
        ]
    if name in ("select", "unbind"):
        return [*shape[:dim], *shape[dim + 1 :]]
    if name in ("chunk", "split"):
        is_fixed = isinstance(shape[dim], int) and not _has_formulas(step)
        return [*shape[:dim], actual[dim] if is_fixed else None, *shape[dim + 1 :]]
    return None


def _has_formulas(step: Step) -> bool:
    given = [*step.args[1:], *step.kwargs.values()]
    flat = [item for x in given for item in (x if isinstance(x, Sequence) else [x])]
    return any(item is not example_of(item) for item in flat)


def _indexed(shape: list[Size], index: tuple[Any, ...]) -> Shape | None:
    used = sum(part is not None and part is not ... for part in index)
    result: Shape = []
    remaining = iter(shape)
    for part in index:
        if part is None:
            result.append(1)
        elif part is ...:
            result += [next(remaining) for _ in range(len(shape) - used)]
        elif isinstance(part, slice):
            result.append(_sliced(next(remaining), part))
        elif type(example_of(part)) is int:
            next(remaining)
        else:
            return None
    return [*result, *remaining]


def _sliced(size: Size, part: slice) -> Size | None:
    bounds = part.start, part.stop, part.step
    if isinstance(size, int) and all(n is None or isinstance(n, int) for n in bounds):
        return len(range(size)[part])
    return size if part == slice(None) else None


def _reduced(step: Step, shape: list[Size]) -> list[Size]:
    dims = step.argument(1, "dim", step.kwargs.get("axis"))
    dims = {dim % len(shape) for dim in ([dims] if isinstance(dims, int) else dims)}
    if step.argument(2, "keepdim", step.kwargs.get("keepdims", False)):
        return [1 if dim in dims else size for dim, size in enumerate(shape)]
    return [size for dim, size in enumerate(shape) if dim not in dims]


def each_side(value: Any, count: int) -> list[int]:
    sides = [value] if isinstance(value, int) else list(value)
    return sides * count if len(sides) == 1 else sides


def _windowed(sizes: list[Size], *options: Any) -> list[Size]:
    """`options` are the window, stride, padding and dilation."""
    columns = (each_side(option, len(sizes)) for option in options)
    return [
        apply(
            "add", apply("floordiv", apply("add", n, 2 * pad - gap * (window - 1) - 1), stride), 1
        )
        for n, window, stride, pad, gap in zip(sizes, *columns, strict=True)
    ]


def _convolved(step: Step, shape: list[Size]) -> list[Size]:
    count = 1 if step.name == "conv1d" else 2
    outputs, _, *window = step.argument(1, "weight").shape[-2 - count :]
    padding, dilation = step.argument(4, "padding", 0), step.argument(5, "dilation", 1)
    if isinstance(padding, str) and padding == "same":
        return [*shape[: -count - 1], outputs, *shape[-count:]]
    padding = 0 if isinstance(padding, str) else padding
    sides = _windowed(shape[-count:], window, step.argument(3, "stride", 1), padding, dilation)
    return [*shape[: -count - 1], outputs, *sides]


def _resampled(step: Step, shape: list[Any], actual: Sequence[int]) -> Sequence[Any] | None:
    name = step.name
    if name in ("max_pool2d", "avg_pool2d"):
        window, is_max = step.argument(1, "kernel_size"), name == "max_pool2d"
        if not step.argument(5 if is_max else 4, "ceil_mode"):
            stride, padding = step.argument(2, "stride") or window, step.argument(3, "padding", 0)
            dilation = step.argument(4, "dilation", 1) if is_max else 1
            return [*shape[:-2], *_windowed(shape[-2:], window, stride, padding, dilation)]
    if name == "interpolate":
        factor = step.argument(2, "scale_factor")
        if isinstance(factor, int | float) and factor % 1 == 0:
            return [*shape[:2], *(apply("mul", size, int(factor)) for size in shape[2:])]
    if name == "adaptive_avg_pool2d":
        return [*shape[:-2], *each_side(step.argument(1, "output_size"), 2)]
    if name == "ops.wavelet_conv2d" and step.argument(6, "stride", 1) == 1:
        return shape
    if name in ("max_pool2d", "avg_pool2d", "interpolate") and len(shape) == 4:
        return [*shape[:2], None, None]
    return None
