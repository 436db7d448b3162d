"""The definition of batch norm with an activation."""

import torch.nn.functional as F
from torch import Tensor

from uwkernels.ops.neuron.reference import neuron
from uwkernels.ops.neuron.rule import Constants, Rule


def norm_activation(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, rule: Rule | None
) -> Tensor:
    y = F.batch_norm(x.float(), None, None, weight, bias, training=True, eps=eps)
    y = F.silu(y) if rule is None else neuron(y[None], None, Constants(rule))[0][0]
    return y.to(x.dtype)
