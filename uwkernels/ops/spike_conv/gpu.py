"""The spike convolution on tensor cores. The functions are those of cpu.py."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.backends import has_tensor_cores
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.launch import launch, processors
from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.neuron.gpu_step import rule_arguments
from uwkernels.ops.neuron.operands import Firing
from uwkernels.ops.packing.packed import word_count
from uwkernels.ops.sizes import ceil_div, next_power_of_2, round_up
from uwkernels.ops.spike_conv import gpu_backward, gpu_forward

_ROWS = 128  # of pixels in a tile
_PATCH_WORDS = 4  # in a tile of the weight gradient


def kernel_shape(shape: Geometry) -> Geometry:
    """A group reads and writes whole words."""
    return shape.merged(32, 32)


def _band(shape: Geometry) -> int:
    """The most output channels in a tile."""
    return min(max(next_power_of_2(shape.group_out), 32), 128)


def prefers_dense(words: Tensor, shape: Geometry) -> bool:
    if not has_tensor_cores(words):
        return True
    steps, images, _, height, width = shape.output_shape(words)
    if steps * images * height * width > 2**30:  # the kernels count pixels in 32 bits
        return True
    return shape.groups // kernel_shape(shape).groups > 8


def _allows_tf32() -> bool:
    return torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


def prefers_dense_unfused(words: Tensor, shape: Geometry, dtype: torch.dtype) -> bool:
    """cuDNN is up to a third faster, which pays for unpacking if each spike is used often enough.

    Not in strict float32, where it has no tensor cores and is the less exact.
    """
    uses = shape.taps * shape.group_out / (shape.stride_h * shape.stride_w)
    tensor_cores = dtype != torch.float32 or _allows_tf32()
    return (uses > 2000 and tensor_cores) or prefers_dense(words, shape)


def can_fire(firing: Firing) -> bool:
    """Thresholds by channel, and potentials that are carried, are left to the neuron's kernel."""
    return firing.is_plain


def _bfloat16_pieces(weight: Tensor) -> Tensor:
    """Pieces that sum to the float32 weights: exactly, or to 16 bits where TF32's 11 would do."""
    pieces = []
    for _ in range(2 if _allows_tf32() else 3):
        pieces.append(weight.bfloat16())
        weight = weight - pieces[-1]
    return torch.cat(pieces, 2)


def arrange(weight: Tensor, shape: Geometry, dtype: torch.dtype) -> Tensor:
    """`[sets, groups, pieces * taps, in, out]` in 16-bit floats, padded to whole tiles.

    For int8, tensor cores want the inputs innermost, so those are stored that way round.
    """
    rows = weight.flatten(3).unflatten(1, (shape.groups, -1)).permute(0, 1, 4, 3, 2)
    padding = (
        0,
        round_up(shape.group_out, _band(shape)) - shape.group_out,
        0,
        -shape.group_in % 32,
    )
    rows = F.pad(rows, padding) if any(padding) else rows
    if dtype == torch.int8:
        words = rows.unflatten(3, (-1, 4, 8)).transpose(4, 5)  # as `pixels_by_channels` orders bits
        columns = words.flatten(2, 5).mT.contiguous()
        return columns.mT.unflatten(2, (shape.taps, -1))
    if dtype == torch.float32:
        return _bfloat16_pieces(rows).contiguous()
    return rows.new_empty(rows.shape, dtype=dtype).copy_(rows)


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
    rule = None if firing is None else firing.rule
    steps, images, _, out_h, out_w = shape.output_shape(words)
    pixels, per_step = images * out_h * out_w, arranged.shape[0] > 1
    band, count = _band(shape), word_count(shape.group_in)
    together = 1 if rule is None or per_step else min(steps & -steps, 4)
    rounds = 1 if rule is None else steps // together
    tiles = ceil_div(pixels, _ROWS // together)
    bands = shape.groups * ceil_div(shape.group_out, band)
    most_words = 4 if band * arranged.itemsize < 256 else 2
    last = rule is not None or is_channels_last(out)
    launch(
        gpu_forward.convolve, (tiles * bands, steps // (together * rounds)),
        words, arranged, scale, shift, shortcut, out, None if last else out.stride()[:3],
        (*words.shape[2:4], out_h, out_w), pixels, words[0].numel(), per_step * arranged[0].numel(),
        tuple(0 if table is None else table.stride(0) for table in (scale, shift)),
        **rule_arguments(rule), SHAPE=shape, COLUMNS=arranged.shape[4],
        PIECES=arranged.shape[2] // shape.taps, STEPS=together, ROUNDS=rounds, CHANNELS_LAST=last,
        BLOCK_M=_ROWS, BLOCK_N=band, BLOCK_WORDS=min(count & -count, most_words),
    )  # fmt: skip


def weight_gradient(grad: Tensor, words: Tensor, shape: Geometry, sets: int) -> Tensor:
    band, rows = _band(shape), _ROWS // 4 if grad.dtype == torch.float32 else _ROWS
    padded = round_up(shape.group_in, 32)
    slices = ceil_div(shape.taps * padded // 32, _PATCH_WORDS)
    tiles = shape.groups * ceil_div(shape.group_out, band) * slices
    pixels = grad.shape[:4].numel() // sets
    programs = processors(grad) * (4 if band < 128 else 2)  # as many as are resident at once
    share = round_up(ceil_div(pixels, max(1, programs // (tiles * sets))), rows)
    shares = ceil_div(pixels, share)
    size = (shares, sets, shape.kernel_h, shape.kernel_w, padded, shape.out_channels)
    partial = grad.new_empty(size, dtype=torch.float32)
    launch(
        gpu_backward.weight_gradient, (tiles, shares, sets), grad, words, partial,
        (*words.shape[2:4], *grad.shape[2:4]), pixels, share, SHAPE=shape,
        BLOCK_M=rows, BLOCK_N=band, BLOCK_WORDS=_PATCH_WORDS,
    )  # fmt: skip
    return partial.sum(0)[..., : shape.group_in, :].permute(0, 4, 3, 1, 2)
