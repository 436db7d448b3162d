"""Convolutions and linear layers, which look at each input to see whether it is spikes."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.accelerating.recognising import takes_steps
from uwkernels.accelerating.strides import LayoutSource
from uwkernels.backends import uses_triton
from uwkernels.ops.checked_conv import checked_conv2d
from uwkernels.ops.checked_conv.dense import FEW_ROWS
from uwkernels.ops.dense_conv import depthwise
from uwkernels.ops.geometry import Geometry, layer_geometry
from uwkernels.ops.layout import in_layout, reshaped

_MULTIPLY_ADDS = 256  # on which we save as much time as on one element of a norm


def _serves(x: Any, weight: Tensor) -> bool:
    if not suits_kernels(x) or x.device != weight.device:
        return False
    return x.dtype == weight.dtype or torch.is_autocast_enabled(x.device.type)


def can_check(maps: Tensor, weight: Tensor, shape: Geometry) -> bool:
    """Whether `checked_conv2d` can take these maps. For a misfit, the layer raises its error."""
    if not _serves(maps, weight) or maps.shape[2] != shape.in_channels:
        return False
    return min(shape.output_shape(maps.movedim(2, -1))) > 0


def work_of(conv: Any) -> float:
    """`Patch.work` of a convolution."""
    each_input = conv.out_channels // conv.groups * math.prod(conv.kernel_size)
    return 1 + each_input / math.prod(conv.stride) / _MULTIPLY_ADDS


class Conv(LayoutSource):
    family = ("torch.Conv1d", "torch.Conv2d")
    known = (*family, "spikingjelly.Conv1d", "spikingjelly.Conv2d")
    effect = "channels-last; on a CPU, event-driven whenever its input is spikes"

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if isinstance(module.weight, nn.parameter.UninitializedParameter):
            return "it has no weights yet"
        shape = layer_geometry(module)
        if shape is None:
            return "it does not pad both sides alike with zeros"
        if module.groups == module.in_channels > 1 and not depthwise.beats_pytorch(shape):
            return "it is depthwise, and not of 5x5 to 9x9 at stride 1"
        return None

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.work = work_of(module)

    def compute(self, x: Any, channels_last: bool) -> Any:
        conv = self.module
        shape, steps, weight = layer_geometry(conv), takes_steps(conv), conv.weight
        if shape is None or not isinstance(x, Tensor) or x.ndim != weight.ndim + steps:
            return NotImplemented
        has_rows = weight.ndim == 4
        if not suits_kernels(x):
            return NotImplemented
        maps = x if steps else x.unsqueeze(0)
        maps = maps if has_rows else maps.unsqueeze(3)
        if not can_check(maps, weight, shape):
            return NotImplemented
        if uses_triton(x):  # the host would have to wait to learn what the input is
            if not has_rows or shape.is_depthwise:
                return NotImplemented
            maps = in_layout(maps, True)
            return self.own_forward(maps if steps else maps.squeeze(0))
        if shape.groups == shape.in_channels > 1 and not depthwise.suits(x, shape):
            return NotImplemented
        out = checked_conv2d(
            maps, weight if has_rows else weight.unsqueeze(2), conv.bias, shape, channels_last
        )
        if steps and has_rows:
            return out
        return reshaped(
            out, (*x.shape[: 1 + steps], shape.out_channels, *out.shape[4 - has_rows :])
        )


class Linear(Accelerated):
    family = known = ("torch.Linear",)
    effect = "on a CPU, event-driven whenever its input is spikes"

    def is_small(self, x: Any) -> bool:
        if type(x) is not Tensor or torch.compiler.is_compiling():
            return False
        return x.numel() < FEW_ROWS * self.module.in_features

    def run(self, x: Any) -> Any:
        linear = self.module
        outputs, inputs = (weight := linear.weight).shape
        if not _serves(x, weight) or uses_triton(x) or x.shape[-1:] != (inputs,):
            return NotImplemented
        maps, shape = (
            x.reshape(1, -1, inputs, 1, 1),
            Geometry(inputs, outputs, 1, 1, 1, 1, 0, 0, 1, 1, 1),
        )
        if not can_check(maps, weight, shape):
            return NotImplemented
        out = checked_conv2d(maps, weight[:, :, None, None], linear.bias, shape)
        return reshaped(out, (*x.shape[:-1], outputs))
