"""The spike convolution in C++: it only adds the rows of weights that spikes select."""

import functools

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened, widened_output
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import as_grid, is_channels_last
from uwkernels.ops.neuron.operands import Firing
from uwkernels.ops.sizes import ceil_div, round_up


@functools.lru_cache(1024)
def kernel_shape(shape: Geometry) -> Geometry:
    return shape._replace(groups=native().rows_groups(shape))


def prefers_dense(words: Tensor, shape: Geometry) -> bool:
    """For wide depthwise filters, and where so many groups were joined that most weights are 0."""
    if shape.is_depthwise:
        return shape.taps > 9 and words.numel() > 0
    merged = kernel_shape(shape)
    joined = shape.groups // merged.groups
    if joined == 1 or words.numel() == 0:
        return False
    return joined * native().relative_cost(words.contiguous(), merged) > 2


def prefers_dense_unfused(words: Tensor, shape: Geometry, dtype: torch.dtype) -> bool:
    """The same question for training, where there is no epilogue to lose."""
    return prefers_dense(words, shape)


def can_fire(firing: Firing) -> bool:
    return True


def arrange(weight: Tensor, shape: Geometry, dtype: torch.dtype) -> Tensor:
    """`[sets, groups * tiles, words, 65, width]`: a row for each bit of a patch, then one of 0.

    Depthwise weights become `[sets, taps, C]`, and are floats even if they were int8.
    """
    floats = weight.to(dtype).float()
    arranged = floats.new_empty(native().arranged_shape(len(weight), shape, dtype == torch.int8))
    native().arrange_weights(floats.contiguous(), shape, arranged)
    return arranged.to(dtype) if dtype == torch.int8 and not shape.is_depthwise else arranged


def arrange_and_convolve(
    words: Tensor, weight: Tensor, bias: Tensor | None, shape: Geometry, out: Tensor
) -> None:
    """Both in one call, for float32 and a `kernel_shape`. `bias` is `[1 or T, C]`.

    Here and in `weight_gradient`, `words` may have binary digits as a first dimension.
    """
    bias = None if bias is None else bias.contiguous()
    operands = words.contiguous(), weight.contiguous(), bias
    native().arrange_and_convolve(*operands, shape, torch.get_num_threads(), out)


def convolve(
    words: Tensor,
    arranged: Tensor,
    shape: Geometry,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    firing: Firing | None,
    out: Tensor,
) -> None:
    """`shortcut` is `[T, N, H, W, C]`. `out` takes the currents, or with `firing` the words."""
    integers = arranged.dtype == torch.int8
    weights = (None, arranged) if integers else (arranged, None)
    sums = (words, *weights, shape, torch.get_num_threads())
    operands = (*sums, scale, shift, widened(shortcut))
    if firing is not None:
        native().convolve_and_fire(*operands, *firing.for_native(), out)
        return
    with widened_output(out) as wide:
        last = is_channels_last(wide)
        native().convolve(*operands, last, as_grid(wide, last))


def weight_gradient(grad: Tensor, words: Tensor, shape: Geometry, sets: int) -> Tensor:
    """From `grad` of shape `[T, N, H, W, C]`, the gradient of `[sets, out, in, kh, kw]`."""
    threads = torch.get_num_threads()
    if shape.is_depthwise:
        partial = grad.new_zeros(
            threads, sets, shape.taps, round_up(shape.groups, 16), dtype=torch.float32
        )
        native().depthwise_gradient(widened(grad), words, shape, partial)
        rows = partial.sum(0)[..., : shape.groups]
        return rows.mT.unflatten(2, (1, shape.kernel_h, shape.kernel_w))
    count, patch_words, width = native().tiling(shape, False)
    tasks = sets * shape.groups * count
    shares = 1 if tasks % threads == 0 else ceil_div(2 * threads, tasks)
    size = (shares, sets, shape.groups * count, patch_words * 64, width)
    partial = grad.new_zeros(size, dtype=torch.float32)
    native().weight_gradient(widened(grad), words, shape, partial)
    out = partial.new_empty(
        sets, shape.out_channels, shape.group_in, shape.kernel_h, shape.kernel_w
    )
    native().collect_gradient(partial, shape, out)
    return out
