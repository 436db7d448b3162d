"""The averaged copy of a network that is validated and saved."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

MAX_DECAY = 0.9999


class WeightAverage:
    """A moving average over about the last tenth of the steps so far, however few they are."""

    def __init__(self, model: nn.Module) -> None:
        self.model = copy.deepcopy(model).eval()
        self.pair = list(self.model.parameters()), list(model.parameters())
        self.updates = 0

    def update(self) -> None:
        decay = min(MAX_DECAY, self.updates / (self.updates + 10))
        get_ema_multi_avg_fn(decay)(*self.pair, self.updates)
        self.updates += 1


@torch.no_grad()
def settle_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Sets every norm's running statistics to their mean over `batches`; ends in evaluation mode.

    Statistics gathered in training lag behind the weights, and were never those of the averaged
    weights. torch's `update_bn` does this for BatchNorm only, which would leave out SeBN.
    """
    norms = {
        module: module.momentum for module in model.modules() if hasattr(module, "running_mean")
    }
    model.train()
    for count, batch in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / count  # type: ignore[assignment]
        model(batch)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    model.eval()
