"""Convolutions and linear layers, which look at each input to see whether it is spikes."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.accelerating.strides import for_hooks, reshaped
from uwkernels.accelerating.swapping import Accelerated, suits_kernels, takes_steps
from uwkernels.backends import uses_triton
from uwkernels.ops.checked_conv import checked_conv2d
from uwkernels.ops.layout import in_layout
from uwkernels.ops.spike_conv.geometry import layer_geometry


def _serves(x: Any, weight: Tensor) -> bool:
    if not suits_kernels(x) or x.device != weight.device:
        return False
    return x.dtype == weight.dtype or torch.is_autocast_enabled(x.device.type)


class Conv(Accelerated):
    family = ("torch.Conv2d",)
    known = ("torch.Conv2d", "spikingjelly.Conv2d")
    effect = "channels-last; on a CPU, event-driven whenever its input is spikes"

    weight: Tensor
    bias: Tensor | None

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if layer_geometry(module) is None:
            return "it does not pad both sides alike with zeros"
        return "it is depthwise" if module.groups == module.in_channels > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        shape, steps = layer_geometry(self), takes_steps(self)
        if shape is None or not _serves(x, self.weight) or x.ndim != 4 + steps:
            return super().forward(x)
        maps = x if steps else x.unsqueeze(0)
        if maps.shape[2] != shape.in_channels or min(shape.output_shape(maps.movedim(2, -1))) < 1:
            return super().forward(x)  # for its error
        if uses_triton(x):  # the host would have to wait to learn what the input is
            maps = in_layout(maps, True)
            return for_hooks(self, super().forward(maps if steps else maps.squeeze(0)))
        out = checked_conv2d(maps, self.weight, self.bias, shape)
        return for_hooks(self, out if steps else reshaped(out, out.shape[1:]))


class Linear(Accelerated):
    family = known = ("torch.Linear",)
    effect = "on a CPU, event-driven whenever its input is spikes"

    weight: Tensor
    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        x, shape = input, layer_geometry(self)
        if shape is None or not _serves(x, self.weight) or uses_triton(x):
            return super().forward(x)
        if x.shape[-1:] != (shape.in_channels,):
            return super().forward(x)  # for its error
        maps = x.reshape(1, -1, shape.in_channels, 1, 1)
        out = checked_conv2d(maps, self.weight[:, :, None, None], self.bias, shape)
        return reshaped(out, (*x.shape[:-1], shape.out_channels))
