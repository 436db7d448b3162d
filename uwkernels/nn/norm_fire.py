"""A norm and the neuron after it, fused for training."""

from typing import Any

from torch import Tensor, nn

from uwkernels.backends import uses_reference
from uwkernels.nn.hooks import runs_as
from uwkernels.nn.neuron import IF, ILIF, Neuron
from uwkernels.nn.sebn import SeBN
from uwkernels.ops import PackedSpikes, pack_spikes
from uwkernels.ops.checks import as_size


class _NormThenFire(nn.Module):
    def __init__(self, norm: SeBN, neuron: Neuron, repeat: int = 1) -> None:
        super().__init__()
        repeat = as_size("NormFire", "repeat", repeat)
        if repeat > 1 and norm.time_steps != 1:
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


class NormFire(_NormThenFire):
    """`neuron(norm(x) + shortcut)` in one kernel each way, which keeps only its inputs.

    With `repeat`, maps `[1, N, C, H, W]` drive the neuron for that many steps, as in an encoder.
    With `packed`, the kernels return `PackedSpikes`, which still train, and write no floats.
    """

    def __init__(self, norm: SeBN, neuron: Neuron, repeat: int = 1, packed: bool = False) -> None:
        super().__init__(norm, neuron, repeat)
        if packed and isinstance(neuron, ILIF):
            raise ValueError("NormFire: expected packed=False with ILIF, whose spikes are not bits")
        self.packed = packed

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Any:
        is_ours = runs_as(self.neuron, IF) or runs_as(self.neuron, ILIF)
        if runs_as(self.norm, SeBN) and is_ours:
            constants = self.neuron.constants()
            if not constants.has_tensors:
                return self.norm.fused(x, constants.rule, shortcut, self.repeat, self.packed)
        spikes = super().forward(x, shortcut)  # a hook, or a subclass's own code, must run
        if self.packed and not uses_reference(x):
            return PackedSpikes(
                pack_spikes(spikes).words, spikes.shape[2], spikes - spikes.detach()
            )
        return spikes

    def simplified(self) -> nn.Module:
        """The parts one by one, so that `freeze` can fuse them with a convolution."""
        return _NormThenFire(self.norm, self.neuron, self.repeat)
