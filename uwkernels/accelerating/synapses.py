"""Convolutions and linear layers, which look at each input to see whether it is spikes."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.accelerating.recognising import takes_steps
from uwkernels.accelerating.strides import LayoutSource, reshaped
from uwkernels.backends import uses_triton
from uwkernels.ops.checked_conv import checked_conv2d
from uwkernels.ops.geometry import layer_geometry
from uwkernels.ops.layout import in_layout


def _serves(x: Any, weight: Tensor) -> bool:
    if not suits_kernels(x) or x.device != weight.device:
        return False
    return x.dtype == weight.dtype or torch.is_autocast_enabled(x.device.type)


class Conv(LayoutSource):
    family = ("torch.Conv2d",)
    known = ("torch.Conv2d", "spikingjelly.Conv2d")
    effect = "channels-last; on a CPU, event-driven whenever its input is spikes"

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if layer_geometry(module) is None:
            return "it does not pad both sides alike with zeros"
        return "it is depthwise" if module.groups == module.in_channels > 1 else None

    def convolve(self, x: Any) -> Any:
        conv = self.module
        shape, steps = layer_geometry(conv), takes_steps(conv)
        if shape is None or not _serves(x, conv.weight) or x.ndim != 4 + steps:
            return NotImplemented
        maps = x if steps else x.unsqueeze(0)
        if maps.shape[2] != shape.in_channels or min(shape.output_shape(maps.movedim(2, -1))) < 1:
            return NotImplemented  # so that the layer raises its own error
        if uses_triton(x):  # the host would have to wait to learn what the input is
            maps = in_layout(maps, True)
            return self.own_forward(maps if steps else maps.squeeze(0))
        out = checked_conv2d(maps, conv.weight, conv.bias, shape)
        return out if steps else reshaped(out, out.shape[1:])


class Linear(Accelerated):
    family = known = ("torch.Linear",)
    effect = "on a CPU, event-driven whenever its input is spikes"

    def run(self, x: Any) -> Any:
        linear, shape = self.module, layer_geometry(self.module)
        if shape is None or not _serves(x, linear.weight) or uses_triton(x):
            return NotImplemented
        if x.shape[-1:] != (shape.in_channels,):
            return NotImplemented  # so that the layer raises its own error
        maps = x.reshape(1, -1, shape.in_channels, 1, 1)
        out = checked_conv2d(maps, linear.weight[:, :, None, None], linear.bias, shape)
        return reshaped(out, (*x.shape[:-1], shape.out_channels))
