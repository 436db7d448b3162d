"""Muon: momentum whose matrix is made nearly orthogonal before each step.

PyTorch's own always multiplies in bfloat16. On a CPU without such instructions, that takes four
times as long as all the rest of a training step. It also takes the matrices one by one.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
# Each round maps every singular value s to a s + b s^3 + c s^5. Five bring all of them near to 1.
ROUNDS, (A, B, C) = 5, (3.4445, -4.7750, 2.0315)
ADAMW_STEP = 0.2  # the usual root mean square of AdamW's step, so that one rate serves both


def orthogonalized(matrices: Tensor) -> Tensor:
    """Of `[count, rows, columns]`, by the Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:  # the square products are then smaller
        return orthogonalized(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ROUNDS):
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=B, alpha=C), x, beta=A)
    return x


class Muon(torch.optim.Optimizer):
    """For convolutions' weights, each taken as a matrix with a row for each output."""

    def __init__(
        self, weights: Iterable[Any], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype  # of the iteration

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            alike: defaultdict[torch.Size, list[Tensor]] = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._step_alike(weights, group["lr"], group["weight_decay"])

    def _step_alike(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        grads: list[Any] = [weight.grad for weight in weights]
        means = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_lerp_(means, grads, 1 - MOMENTUM)
        ahead = torch.stack(torch._foreach_lerp(grads, means, MOMENTUM))  # Nesterov's look ahead
        matrices = ahead.flatten(2)
        steps = orthogonalized(matrices.to(self.dtype)).to(ahead).reshape(ahead.shape)
        size = lr * ADAMW_STEP * max(matrices.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_add_(weights, list(steps), alpha=-size)
