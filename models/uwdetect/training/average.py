"""The averaged copy of a network that is validated and saved."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """Keeps in `averaged` a mean over about the last tenth of the steps, however few they are."""

    def __init__(self, averaged: nn.Module, model: nn.Module, max_decay: float) -> None:
        self.pair = list(averaged.parameters()), list(model.parameters())
        self.max_decay = max_decay

    def update(self, earlier: int) -> None:
        """Takes in the model's weights, after `earlier` updates."""
        decay = min(self.max_decay, earlier / (earlier + 10))
        get_ema_multi_avg_fn(decay)(*self.pair, earlier)


@torch.no_grad()
def settle_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Sets every norm's running statistics to their mean over `batches`; ends in evaluation mode.

    Statistics gathered in training lag behind the weights, and were never those of the averaged
    weights. torch's `update_bn` does this for BatchNorm only, which would leave out SeBN.
    """
    norms = {
        module: module.momentum for module in model.modules() if hasattr(module, "running_mean")
    }
    for norm in norms:  # so that settling twice leaves what settling once does
        if isinstance(seen := getattr(norm, "num_batches_tracked", None), Tensor):
            seen.zero_()
    model.train()
    for count, batch in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / count  # type: ignore[assignment]
        model(batch)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    model.eval()
