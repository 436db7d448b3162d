"""The optimisers, with their state as named tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.training.config import TrainConfig

Named = list[tuple[str, Tensor]]

MUON_MOMENTUM = 0.95
LEAST_FOR_MUON = 16  # rows and columns. Narrower weights are those that read or give data.


class Optimizer:
    """SGD, AdamW, or Muon for the convolutions with AdamW for the rest.

    `stored` is what `tensors` gave, by "<weight>.<quantity>" and in each weight's own shape.
    """

    def __init__(self, network: nn.Module, config: TrainConfig, stored: dict[str, Tensor]) -> None:
        self.weights: dict[str, Tensor] = dict(network.named_parameters())
        # Muon takes only matrices, so it gets views of the weights.
        self.matrices = {
            name: weight.detach().view(len(weight), -1)
            for name, weight in self.weights.items()
            if config.optimizer == "muon" and _is_for_muon(weight)
        }
        others = [(name, w) for name, w in self.weights.items() if name not in self.matrices]
        self.parts = [_by_element(others, config)]
        if self.matrices:
            self.parts.append(_muon(list(self.matrices.items()), config))
        for part in self.parts:
            self._restore(part, stored)

    def step(self, learning_rate: float) -> None:
        for name, matrix in self.matrices.items():
            gradient = self.weights[name].grad
            matrix.grad = None if gradient is None else gradient.flatten(1)
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}.{quantity}": value.view_as(self.weights[name]) if value.ndim > 1 else value
            for part in self.parts
            for group in part.param_groups
            for name, weight in zip(group["param_names"], group["params"], strict=True)
            for quantity, value in part.state[weight].items()
        }

    def _restore(self, part: torch.optim.Optimizer, stored: dict[str, Tensor]) -> None:
        by_weight: dict[str, dict[str, Tensor]] = {}
        for key, value in stored.items():
            name, _, quantity = key.rpartition(".")
            shaped = value.flatten(1) if name in self.matrices else value
            by_weight.setdefault(name, {})[quantity] = shaped.clone()
        groups = part.state_dict()["param_groups"]
        names = (name for group in groups for name in group["param_names"])
        state = {number: by_weight[name] for number, name in enumerate(names) if name in by_weight}
        part.load_state_dict({"state": state, "param_groups": groups})


def _is_for_muon(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) >= LEAST_FOR_MUON


def _muon(matrices: Named, config: TrainConfig) -> torch.optim.Optimizer:
    """Its steps are scaled to the size of AdamW's, so that one rate serves both."""
    return torch.optim.Muon(
        matrices, config.lr, config.weight_decay, MUON_MOMENTUM, adjust_lr_fn="match_rms_adamw"
    )


def _by_element(weights: Named, config: TrainConfig) -> torch.optim.Optimizer:
    # Only convolutions decay: shrinking a norm's scale would silence the neurons after it.
    groups: list[dict[str, Any]] = [
        {
            "params": [(name, weight) for name, weight in weights if weight.ndim >= 4],
            "weight_decay": config.weight_decay,
        },
        {
            "params": [(name, weight) for name, weight in weights if weight.ndim < 4],
            "weight_decay": 0.0,
        },
    ]
    if config.optimizer == "sgd":
        nesterov = config.momentum > 0
        return torch.optim.SGD(groups, config.lr, config.momentum, nesterov=nesterov, foreach=True)
    return torch.optim.AdamW(groups, config.lr, (float(config.momentum), 0.99), fused=True)
