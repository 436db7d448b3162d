"""A batch norm and the SiLU after it, fused for training on a CPU."""

import torch.nn.functional as F
from torch import Tensor, nn

from uwkernels.nn.hooks import runs_as
from uwkernels.ops.norm_activation.registration import norm_activation, supports


def norm_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """`F.silu(norm(x))`, which keeps only `x` for its gradient where a kernel serves it."""
    is_real = isinstance(x, Tensor)  # and not torch.fx's stand-in
    if not (is_real and norm.training and _is_usual(norm) and supports(x, norm.weight)):
        return F.silu(norm(x), inplace=True)
    y, tables = norm_activation(x, norm.weight, norm.bias, norm.eps, None)
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None and norm.momentum is not None
    count = x.numel() // x.shape[1]
    norm.running_mean.lerp_(tables[0, 0], norm.momentum)
    norm.running_var.lerp_(tables[1, 0] * (count / (count - 1)), norm.momentum)
    norm.num_batches_tracked += 1
    return y


def _is_usual(norm: nn.BatchNorm2d) -> bool:
    has_tables = norm.affine and norm.track_running_stats and norm.momentum is not None
    return has_tables and runs_as(norm, nn.BatchNorm2d)
