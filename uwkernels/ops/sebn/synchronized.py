"""SeBN with the statistics of all of `torch.distributed`'s processes."""

from typing import Any

import torch
from torch import Tensor, distributed

from uwkernels.ops.sebn import reference
from uwkernels.ops.sebn.functional import affine_and_fire, track


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverProcesses.apply(grad)


def synchronized_sebn_and_fire(
    x: Tensor, tables: Any, momentum: float, eps: float, n: float, *firing: Any
) -> Any:
    """`sebn_and_fire` in training, with the moments of every process's `x` together.

    `tables` are the running mean and variance, the weight and the bias.
    """
    # In float64, because the variance comes back as a difference of squares.
    mean, var = (moment.double() for moment in reference.moments(x))
    sums = torch.stack([torch.ones_like(mean), mean, var + mean**2]) * (x.numel() // mean.numel())
    count, total, squares = _SumOverProcesses.apply(sums)
    mean = total / count
    var = (squares / count - mean**2).clamp(min=0)
    track(tables[:2], (mean, var), momentum)
    scale, shift = reference.scale_and_shift(mean, var, tables[2], tables[3], n, eps)
    return affine_and_fire(x, scale, shift, *firing)
