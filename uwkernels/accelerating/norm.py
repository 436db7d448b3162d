"""Batch norm, as SeBN with all steps and images taken for one step."""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.accelerating.recognising import takes_steps
from uwkernels.accelerating.strides import is_one_image
from uwkernels.ops.layout import reshaped
from uwkernels.ops.sebn import sebn

_RANKS = {"BatchNorm1d": (2, 3), "BatchNorm2d": (4,), "BatchNorm3d": (5,)}  # of their inputs


def _row(table: Tensor | None) -> Tensor | None:
    return None if table is None else table[None]


def _serves(norm: Any, x: Any, ranks: tuple[int, ...]) -> bool:
    if not suits_kernels(x) or BatchNorm.obstacle(norm):
        return False
    steps = takes_steps(norm)
    fits = x.ndim - steps in ranks and x.shape[1 + steps] == norm.num_features
    return fits and x.numel() > norm.num_features


def _train(norm: Any, maps: Tensor) -> Tensor:
    mean, var = (maps.new_zeros(1, norm.num_features, dtype=torch.float32) for _ in range(2))
    y = sebn(maps, mean, var, _row(norm.weight), _row(norm.bias), True, 1.0, norm.eps)
    count = maps.numel() // norm.num_features
    norm.num_batches_tracked.add_(1)
    for running, value in ((norm.running_mean, mean), (norm.running_var, var + var / (count - 1))):
        running.lerp_(value[0].to(running.dtype), norm.momentum)
    return y


class BatchNorm(Accelerated):
    family = tuple(f"torch.{name}" for name in _RANKS)
    known = (*family, *(f"spikingjelly.{name}" for name in _RANKS))
    effect = "in SeBN's kernels"
    work = 1

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._ranks = next(r for name, r in _RANKS.items() if isinstance(module, getattr(nn, name)))

    @staticmethod
    def obstacle(module: Any) -> str | None:
        tracks = module.track_running_stats and module.running_mean is not None
        return None if tracks and module.momentum is not None else "it keeps no moving averages"

    def _misleads_pytorch(self, x: Tensor) -> bool:
        return torch.is_grad_enabled() and is_one_image(self.module, x) and not x.is_contiguous()

    def is_small(self, x: Any) -> bool:
        return super().is_small(x) and not self._misleads_pytorch(x)

    def run(self, x: Any) -> Any:
        norm = self.module
        if not _serves(norm, x, self._ranks):
            return NotImplemented
        images = x.flatten(0, 1) if takes_steps(norm) else x
        is_usual = images.is_cpu and (images.ndim == 4 or images.is_contiguous())
        if not norm.training and is_usual and not self._misleads_pytorch(x):
            return NotImplemented  # one multiply-add, which PyTorch is slow at only on tokens
        maps = images.unsqueeze(0)
        if norm.training:
            y = _train(norm, maps)
        else:
            tables = norm.running_mean, norm.running_var, norm.weight, norm.bias
            mean, var, weight, bias = map(_row, tables)
            y = sebn(maps, mean, var, weight, bias, eps=norm.eps)
        return reshaped(y, x.shape)
