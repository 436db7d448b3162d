"""The processes that train one network together, as torchrun starts them; usually just one."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from uwdetect.networks.devices import choose_device
from uwkernels.nn import SeBN
from uwkernels.ops.sebn.synchronized import synchronized_sebn_and_fire

TIMEOUT = timedelta(hours=2)  # the others wait while the leader validates


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Team":
        """The team that this process is in. Plain "cuda" gives each process its own GPU."""
        if not distributed.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(device)
        if device.type == "cuda":
            if device.index is None:
                device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            backend = "nccl" if device.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=TIMEOUT)
            atexit.register(_leave)
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        """The leader alone validates, prints and writes."""
        return self.rank == 0

    def total(self, values: Tensor) -> Tensor:
        """Sums over the processes, in place."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def any(self, holds: bool) -> bool:
        """Whether it holds in any process."""
        if self.size == 1:
            return holds
        return bool(self.total(torch.tensor([int(holds)], device=self.device)))

    def leaders[T](self, value: T) -> T:
        """The leader's `value`, for which the others wait."""
        holder = [value]
        if self.size > 1:
            distributed.broadcast_object_list(holder)
        return holder[0]


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


class _SynchronizedBatchNorm(nn.BatchNorm2d):
    """torch's SyncBatchNorm runs on GPUs only."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        rows = self.running_mean, self.running_var, self.weight, self.bias
        tables = [row[None] for row in rows if row is not None]
        return synchronized_sebn_and_fire(x[None], tables, self.momentum or 0, self.eps, 1)[0]


def synchronize_norms(model: nn.Module) -> None:
    """Makes every norm train on the statistics of all processes' images."""
    for module in model.modules():
        if isinstance(module, SeBN):
            module.synchronized = True
        elif type(module) is nn.BatchNorm2d:
            module.__class__ = _SynchronizedBatchNorm
