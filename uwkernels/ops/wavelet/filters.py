"""A wavelet convolution's parameters, or their gradients, as the kernels take them."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Filters(NamedTuple):
    """`weights` and `scales` list the levels, finest first, then the base branch if it exists."""

    weights: list[Tensor]
    scales: list[Tensor]
    bias: Tensor | None
    levels: int

    @classmethod
    def from_list(cls, tensors: list[Tensor], levels: int) -> "Filters":
        """From the weights, then as many scales, then perhaps a bias."""
        branches, has_bias = divmod(len(tensors), 2)
        bias = tensors[-1] if has_bias else None
        return cls(tensors[:branches], tensors[branches : 2 * branches], bias, levels)

    def tensors(self) -> list[Tensor]:
        """The inverse of `from_list`."""
        return [*self.weights, *self.scales, *([] if self.bias is None else [self.bias])]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Filters":
        return self.from_list([function(tensor) for tensor in self.tensors()], self.levels)

    @property
    def has_base(self) -> bool:
        return len(self.weights) > self.levels

    @property
    def size(self) -> int:
        return self.weights[0].shape[3]
