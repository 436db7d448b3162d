"""Spikes at one bit each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


def word_count(channels: int) -> int:
    return (channels + 31) // 32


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
        words, count = self.words, word_count(self.channels)
        if words.dtype != torch.int32 or words.ndim < 3 or words.shape[-1] != count:
            raise ValueError(
                f"PackedSpikes: expected int32 words of shape [T, N, ..., {count}] for "
                f"{self.channels} channels, got {words.dtype} of shape {list(words.shape)}"
            )

    @property
    def shape(self) -> torch.Size:
        steps, images, *positions, _ = self.words.shape
        return torch.Size((steps, images, self.channels, *positions))

    @property
    def device(self) -> torch.device:
        return self.words.device

    def to(self, device: torch.device | str) -> "PackedSpikes":
        edge = None if self.edge is None else self.edge.to(device=device)
        return PackedSpikes(self.words.to(device=device), self.channels, edge)
