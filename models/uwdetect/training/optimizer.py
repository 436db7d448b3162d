"""The optimisers, with their state as named tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.training.config import TrainConfig
from uwdetect.training.muon import Muon

Named = list[tuple[str, Tensor]]

LEAST_FOR_MUON = 16  # rows and columns. Narrower weights are those that read or give data.


class Optimizer:
    """SGD, AdamW, or Muon for the convolutions with AdamW for the rest.

    `stored` is what `tensors` gave, by "<weight>.<quantity>". With `amp`, Muon uses bfloat16.
    """

    def __init__(
        self, network: nn.Module, config: TrainConfig, stored: dict[str, Tensor], amp: bool
    ) -> None:
        matrices: Named = []
        others: Named = []
        for name, weight in network.named_parameters():
            is_for_muon = config.optimizer == "muon" and _is_matrix(weight)
            (matrices if is_for_muon else others).append((name, weight))
        self.parts = [_by_element(others, config)]
        if matrices:
            dtype = torch.bfloat16 if amp else torch.float32
            self.parts.append(Muon(matrices, config.lr, config.weight_decay, dtype))
        for part in self.parts:
            self._restore(part, stored)

    def step(self, learning_rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}.{quantity}": value
            for part in self.parts
            for group in part.param_groups
            for name, weight in zip(group["param_names"], group["params"], strict=True)
            for quantity, value in part.state[weight].items()
        }

    def _restore(self, part: torch.optim.Optimizer, stored: dict[str, Tensor]) -> None:
        by_weight: dict[str, dict[str, Tensor]] = {}
        for key, value in stored.items():
            name, _, quantity = key.rpartition(".")
            by_weight.setdefault(name, {})[quantity] = value.clone()
        groups = part.state_dict()["param_groups"]
        names = (name for group in groups for name in group["param_names"])
        state = {number: by_weight[name] for number, name in enumerate(names) if name in by_weight}
        part.load_state_dict({"state": state, "param_groups": groups})


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) >= LEAST_FOR_MUON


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
