"""Batch norm, as SeBN with all steps and images taken for one step."""

from typing import Any

import torch
from torch import Tensor

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.accelerating.recognising import takes_steps
from uwkernels.accelerating.strides import reshaped
from uwkernels.ops.sebn import sebn


def _row(table: Tensor | None) -> Tensor | None:
    return None if table is None else table[None]


def _serves(norm: Any, x: Any) -> bool:
    if not suits_kernels(x):
        return False
    fits = x.ndim == 4 + takes_steps(norm) and x.shape[-3] == norm.num_features
    return fits and x.numel() > norm.num_features and not BatchNorm.obstacle(norm)


def _train(norm: Any, maps: Tensor) -> Tensor:
    mean, var = (maps.new_zeros(1, norm.num_features, dtype=torch.float32) for _ in range(2))
    y = sebn(maps, mean, var, _row(norm.weight), _row(norm.bias), True, 1.0, norm.eps)
    count = maps.numel() // norm.num_features
    norm.num_batches_tracked.add_(1)
    for running, value in ((norm.running_mean, mean), (norm.running_var, var + var / (count - 1))):
        running.lerp_(value[0].to(running.dtype), norm.momentum)
    return y


class BatchNorm(Accelerated):
    family = ("torch.BatchNorm2d",)
    known = ("torch.BatchNorm2d", "spikingjelly.BatchNorm2d")
    effect = "in SeBN's kernels"

    @staticmethod
    def obstacle(module: Any) -> str | None:
        tracks = module.track_running_stats and module.running_mean is not None
        return None if tracks and module.momentum is not None else "it keeps no moving averages"

    def run(self, x: Any) -> Any:
        norm = self.module
        if not _serves(norm, x):
            return NotImplemented
        maps = x.reshape(1, -1, *x.shape[-3:])
        if norm.training:
            y = _train(norm, maps)
        else:
            tables = norm.running_mean, norm.running_var, norm.weight, norm.bias
            mean, var, weight, bias = map(_row, tables)
            y = sebn(maps, mean, var, weight, bias, eps=norm.eps)
        return reshaped(y, x.shape)
