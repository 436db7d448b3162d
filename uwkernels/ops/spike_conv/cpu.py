"""The spike convolution in C++: it adds only the rows of weights that a spike selects."""

import torch
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.cpu_floats import widened, widened_output
from uwkernels.ops.layout import as_grid, is_channels_last
from uwkernels.ops.neuron.rule import Rule
from uwkernels.ops.sizes import ceil_div, round_up
from uwkernels.ops.spike_conv.geometry import Geometry

GROUP_MULTIPLES = (8, 16)  # patches are gathered in bytes, and spikes leave in 16 bits


def _tiles(shape: Geometry) -> tuple[int, int, int]:
    """A group's tiles of output channels, the 64-bit words in a patch, and a tile's width."""
    count = ceil_div(shape.group_out, native().widest_tile())
    words = ceil_div(shape.taps * round_up(shape.group_in, 8), 64)
    return count, words, round_up(ceil_div(shape.group_out, count), 16)


def prefers_dense(words: Tensor, shape: Geometry) -> bool:
    """Adding a row of weights costs about what multiplying by it does, plus 16 lanes to find it."""
    if words.numel() == 0:
        return False
    rate = native().bit_density(words.contiguous()) * 32 * words.shape[-1] / shape.in_channels
    merged = shape.merged(*GROUP_MULTIPLES)
    width = _tiles(merged)[2]
    return rate * (shape.groups // merged.groups) * (width + 16) > width


def prefers_dense_unfused(words: Tensor, shape: Geometry, dtype: torch.dtype) -> bool:
    """The same question for training, where there is no epilogue to lose."""
    return prefers_dense(words, shape)


def arrange(weight: Tensor, shape: Geometry, dtype: torch.dtype) -> Tensor:
    """`[sets, groups * tiles, words, 65, width]`: a row for each bit of a patch, then one of 0."""
    count, words, width = _tiles(shape)
    size = (weight.shape[0], shape.groups * count, words, 65, width)
    arranged = weight.new_empty(size, dtype=torch.float32)
    native().arrange_weights(weight.to(dtype).float().contiguous(), shape, arranged)
    return arranged


def convolve(
    words: Tensor,
    arranged: Tensor,
    shape: Geometry,
    scale: Tensor | None,
    shift: Tensor | None,
    shortcut: Tensor | None,
    rule: Rule | None,
    out: Tensor,
) -> None:
    """`shortcut` is `[T, N, H, W, C]`. `out` takes the currents, or with a `rule` the words."""
    operands = (words, arranged, shape, scale, shift, widened(shortcut))
    if rule is not None:
        native().convolve_and_fire(*operands, rule, out)
        return
    with widened_output(out) as wide:
        last = is_channels_last(wide)
        native().convolve(*operands, last, as_grid(wide, last))


def weight_gradient(grad: Tensor, words: Tensor, shape: Geometry, sets: int) -> Tensor:
    """From `grad` of shape `[T, N, H, W, C]`, the gradient of `[sets, out, in, kh, kw]`."""
    count, patch_words, width = _tiles(shape)
    tasks, threads = sets * shape.groups * count, torch.get_num_threads()
    shares = 1 if tasks % threads == 0 else ceil_div(2 * threads, tasks)
    size = (shares, sets, shape.groups * count, patch_words * 64, width)
    partial = grad.new_zeros(size, dtype=torch.float32)
    native().weight_gradient(widened(grad), words, shape, partial)
    padded = round_up(shape.group_in, 8)
    rows = (partial.sum(0) if shares > 1 else partial[0])[:, :, : shape.taps * padded]
    rows = rows.unflatten(2, (shape.kernel_h, shape.kernel_w, padded))[..., : shape.group_in, :]
    by_output = rows.permute(0, 1, 5, 4, 2, 3).unflatten(1, (shape.groups, count)).flatten(2, 3)
    return by_output[:, :, : shape.group_out].flatten(1, 2)
