"""Separated batch normalisation."""

from typing import Any

import torch
from torch import Tensor, distributed, nn

from uwkernels.ops.sebn import reference
from uwkernels.ops.sebn.functional import sebn_and_fire
from uwkernels.ops.sebn.synchronized import synchronized_sebn_and_fire


class SeBN(nn.Module):
    """Batch norm with its own statistics and parameters for each step of `[T, N, C, ...]`.

    `n` is the number of branches that are summed afterwards: each gets the variance `1 / n`.
    With `synchronized`, training takes its statistics over all processes of `torch.distributed`.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        num_features: int,
        time_steps: int,
        n: float = 1,
        eps: float = 1e-5,
        momentum: float = 0.1,
        synchronized: bool = False,
    ) -> None:
        super().__init__()
        self.num_features, self.time_steps = num_features, time_steps
        self.n, self.eps, self.momentum, self.synchronized = n, eps, momentum, synchronized
        self.weight = nn.Parameter(torch.ones(time_steps, num_features))
        self.bias = nn.Parameter(torch.zeros(time_steps, num_features))
        self.register_buffer("running_mean", torch.zeros(time_steps, num_features))
        self.register_buffer("running_var", torch.ones(time_steps, num_features))

    def forward(self, x: Tensor) -> Tensor:
        return self.fused(x)

    def fused(self, x: Tensor, *firing: Any) -> Any:
        """The norm, and then whatever `firing` adds: the last arguments of `sebn_and_fire`."""
        tables = self.running_mean, self.running_var, self.weight, self.bias
        return self._normalize(x, tables, *firing)

    def _normalize(self, x: Tensor, tables: Any, *firing: Any) -> Any:
        if self.training and self.synchronized and distributed.is_initialized():
            return synchronized_sebn_and_fire(x, tables, self.momentum, self.eps, self.n, *firing)
        arguments: Any = *tables, self.training, self.momentum, self.eps, self.n, *firing
        return sebn_and_fire(x, *arguments)

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """The `[T, C]` tables with which evaluation is `x * scale + shift`."""
        tables = self.running_mean, self.running_var, self.weight, self.bias
        return reference.scale_and_shift(*tables, self.n, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_features}, time_steps={self.time_steps}, n={self.n}, eps={self.eps}"
