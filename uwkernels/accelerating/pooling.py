"""Max pooling, which PyTorch does several times faster on channels-last maps."""

from typing import Any

from uwkernels.accelerating.patching import suits_kernels
from uwkernels.accelerating.recognising import takes_steps
from uwkernels.accelerating.strides import LayoutSource
from uwkernels.ops.layout import in_layout


class MaxPool(LayoutSource):
    family = ("torch.MaxPool2d",)
    known = (*family, "spikingjelly.MaxPool2d")
    effect = "channels-last, if its windows overlap"
    work = 3

    @staticmethod
    def obstacle(module: Any) -> str | None:
        return "it returns indices" if module.return_indices else None

    def compute(self, x: Any, channels_last: bool) -> Any:
        steps = takes_steps(self.module)
        if not suits_kernels(x) or x.ndim != 4 + steps:
            return NotImplemented
        overlaps = self.module.kernel_size != self.module.stride
        if self.obstacle(self.module) or not (
            overlaps and channels_last
        ):  # a copy would then cost what it saves
            return NotImplemented
        return self.own_forward(
            in_layout(x, True) if steps else in_layout(x[None], True).squeeze(0)
        )
