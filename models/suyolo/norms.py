"""The norms that the paper compares with SeBN (its Table 4).

Each has one set of statistics and parameters for all steps, so its tables are `[1, C]`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.nn import SeBN
from uwkernels.ops.sebn.functional import affine_and_fire


class BN(SeBN):
    """One batch norm applied to each step in turn. Its running statistics are the steps' mean."""

    def __init__(self, num_features: int, time_steps: int, n: float = 1) -> None:
        super().__init__(num_features, 1)

    def fused(self, x: Tensor, *firing: Any) -> Any:
        shared = self.running_mean, self.running_var, self.weight, self.bias
        mean, var, weight, bias = (table.repeat(x.shape[0], 1) for table in shared)
        result = self._normalize(x, (mean, var, weight, bias), *firing)
        if self.training:
            torch.mean(mean, 0, keepdim=True, out=self.running_mean)
            torch.mean(var, 0, keepdim=True, out=self.running_var)
        return result


class TdBN(SeBN):
    """Statistics over all steps together. `n` is SeBN's, and the threshold is 1."""

    def __init__(self, num_features: int, time_steps: int, n: float = 1) -> None:
        super().__init__(num_features, 1, n)
        self.steps = time_steps

    @torch.no_grad()
    def simplified(self) -> nn.Module:
        """A SeBN that equals it in evaluation, which `freeze` can fuse."""
        plain = SeBN(self.num_features, self.steps, eps=0).to(self.weight).eval()
        for table, values in zip((plain.weight, plain.bias), self.scale_and_shift(), strict=True):
            table.copy_(values)
        return plain

    def _pooled(self, x: Tensor) -> Tensor:
        return super().fused(x.flatten(0, 1)[None]).squeeze(0).unflatten(0, x.shape[:2])

    def fused(self, x: Tensor, *firing: Any) -> Any:
        return affine_and_fire(self._pooled(x), None, None, *firing) if firing else self._pooled(x)


class TEBN(TdBN):
    """Statistics over all steps together, then a learned factor for each step. It ignores `n`."""

    def __init__(self, num_features: int, time_steps: int, n: float = 1) -> None:
        super().__init__(num_features, time_steps)
        self.step_factors = nn.Parameter(torch.ones(time_steps, 1))

    def fused(self, x: Tensor, *firing: Any) -> Any:
        factors = self.step_factors.repeat(1, self.num_features)
        return affine_and_fire(self._pooled(x), factors, None, *firing)

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        scale, shift = super().scale_and_shift()
        return scale * self.step_factors, shift * self.step_factors


NORMS: dict[str, type[SeBN]] = {"sebn": SeBN, "bn": BN, "tdbn": TdBN, "tebn": TEBN}
