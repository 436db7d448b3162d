"""Max pooling, which PyTorch does several times faster on channels-last maps."""

from typing import Any

from uwkernels.accelerating.patching import is_small, suits_kernels
from uwkernels.accelerating.recognising import takes_steps
from uwkernels.accelerating.strides import LayoutSource
from uwkernels.ops.layout import in_layout


class MaxPool(LayoutSource):
    family = ("torch.MaxPool2d",)
    known = (*family, "spikingjelly.MaxPool2d")
    effect = "channels-last"

    @staticmethod
    def obstacle(module: Any) -> str | None:
        return "it returns indices" if module.return_indices else None

    def compute(self, x: Any, channels_last: bool) -> Any:
        steps = takes_steps(self.module)
        if not suits_kernels(x) or x.ndim != 4 + steps or is_small(x, x.numel()):
            return NotImplemented
        if self.obstacle(self.module):
            return NotImplemented
        return self.own_forward(
            in_layout(x, True) if steps else in_layout(x[None], True).squeeze(0)
        )
