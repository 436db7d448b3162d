"""Spikes at one bit each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uwkernels.ops.checks import check_operand, check_tensor


def word_count(channels: int) -> int:
    return (channels + 31) // 32


def logical_shape(words: Tensor, channels: int) -> torch.Size:
    steps, images, *positions, _ = words.shape
    return torch.Size((steps, images, channels, *positions))


def new_edge(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of any shape that take no memory. Only their gradient means anything."""
    return like.new_zeros(1).as_strided(shape, [0] * len(shape))


@dataclass(frozen=True, eq=False)
class PackedSpikes:
    """Spikes of the logical shape `[T, N, C, ...]`.

    `words` is int32 of shape `[T, N, ..., ceil(C / 32)]`. Channel c is bit c % 32 of word c // 32,
    and the bits past the last channel are 0.

    Bits have no gradient. Where a neuron fired them in training, `edge` is their stand-in in
    autograd's graph, and the ops that take packed spikes send their gradient there.
    """

    words: Tensor
    channels: int
    edge: Tensor | None = None

    def __post_init__(self) -> None:
        self.check("PackedSpikes")

    def check(self, op: str) -> None:
        """Ops ask again, since the words may have been changed in place."""
        words, channels = self.words, self.channels
        check_tensor(op, "words", words)
        if not isinstance(channels, int | torch.SymInt) or channels < 0:
            raise ValueError(f"{op}: expected a number of channels, got {channels!r}")
        count = word_count(channels)
        if words.dtype != torch.int32 or words.ndim < 3 or words.shape[-1] != count:
            raise ValueError(
                f"{op}: expected int32 words of shape [T, N, ..., {count}] for "
                f"{channels} channels, got {words.dtype} of shape {list(words.shape)}"
            )
        if self.edge is not None:
            check_operand(op, "edge", self.edge, self.shape, words.device)

    @property
    def shape(self) -> torch.Size:
        return logical_shape(self.words, self.channels)

    @property
    def device(self) -> torch.device:
        return self.words.device

    def to(self, device: torch.device | str) -> "PackedSpikes":
        edge = None if self.edge is None else self.edge.to(device=device)
        return PackedSpikes(self.words.to(device=device), self.channels, edge)
