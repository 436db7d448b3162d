"""Separated batch normalisation, alone and fused with a neuron."""

from typing import Any

import torch
from torch import Tensor, distributed, nn

from uwkernels.backends import uses_reference
from uwkernels.nn.neuron import IF
from uwkernels.ops import PackedSpikes, pack_spikes
from uwkernels.ops.sebn import reference
from uwkernels.ops.sebn.functional import sebn_and_fire, synchronized_sebn_and_fire


class SeBN(nn.Module):
    """Batch norm with its own statistics and parameters for each step of `[T, N, C, ...]`.

    `n` is the number of branches that are summed afterwards: each gets the variance `1 / n`.
    With `synchronized`, training takes its statistics over all processes of `torch.distributed`.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        num_features: int,
        time_steps: int,
        n: float = 1,
        eps: float = 1e-5,
        momentum: float = 0.1,
        synchronized: bool = False,
    ) -> None:
        super().__init__()
        self.num_features, self.time_steps = num_features, time_steps
        self.n, self.eps, self.momentum, self.synchronized = n, eps, momentum, synchronized
        self.weight = nn.Parameter(torch.ones(time_steps, num_features))
        self.bias = nn.Parameter(torch.zeros(time_steps, num_features))
        self.register_buffer("running_mean", torch.zeros(time_steps, num_features))
        self.register_buffer("running_var", torch.ones(time_steps, num_features))

    def forward(self, x: Tensor) -> Tensor:
        return self.fused(x)

    def fused(self, x: Tensor, *firing: Any) -> Any:
        """The norm, and then whatever `firing` adds: the last arguments of `sebn_and_fire`."""
        tables = self.running_mean, self.running_var, self.weight, self.bias
        return self._normalize(x, tables, *firing)

    def _normalize(self, x: Tensor, tables: Any, *firing: Any) -> Any:
        if self.training and self.synchronized and distributed.is_initialized():
            return synchronized_sebn_and_fire(x, tables, self.momentum, self.eps, self.n, *firing)
        arguments: Any = *tables, self.training, self.momentum, self.eps, self.n, *firing
        return sebn_and_fire(x, *arguments)

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """The `[T, C]` tables with which evaluation is `x * scale + shift`."""
        tables = self.running_mean, self.running_var, self.weight, self.bias
        return reference.scale_and_shift(*tables, self.n, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_features}, time_steps={self.time_steps}, n={self.n}, eps={self.eps}"


class _NormThenFire(nn.Module):
    def __init__(self, norm: SeBN, neuron: IF, repeat: int = 1) -> None:
        super().__init__()
        if repeat < 1 or (repeat > 1 and norm.time_steps != 1):
            raise ValueError(
                "NormFire: expected repeat=1, or more with a norm of one step, "
                f"got repeat={repeat} with {norm.time_steps} steps"
            )
        self.norm, self.neuron, self.repeat = norm, neuron, repeat

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        currents = self.norm(x) if shortcut is None else self.norm(x) + shortcut
        return self.neuron(
            currents.expand(self.repeat, -1, -1, -1, -1) if self.repeat > 1 else currents
        )


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


class NormFire(_NormThenFire):
    """`neuron(norm(x) + shortcut)` in one kernel each way, which keeps only its inputs.

    With `repeat`, maps `[1, N, C, H, W]` drive the neuron for that many steps, as in an encoder.
    With `packed`, the kernels return `PackedSpikes`, which still train, and write no floats.
    """

    def __init__(self, norm: SeBN, neuron: IF, repeat: int = 1, packed: bool = False) -> None:
        super().__init__(norm, neuron, repeat)
        self.packed = packed

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Any:
        if not (has_hooks(self.norm) or has_hooks(self.neuron)):
            return self.norm.fused(x, self.neuron.rule(), shortcut, self.repeat, self.packed)
        spikes = super().forward(x, shortcut)  # a hook must see its module run
        if self.packed and not uses_reference(x):
            return PackedSpikes(
                pack_spikes(spikes).words, spikes.shape[2], spikes - spikes.detach()
            )
        return spikes

    def simplified(self) -> nn.Module:
        """The parts one by one, so that `freeze` can fuse them with a convolution."""
        return _NormThenFire(self.norm, self.neuron, self.repeat)
