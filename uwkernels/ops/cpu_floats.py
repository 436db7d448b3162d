"""The CPU kernels work in float32. Other floats are converted around them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_CONVERTED = (torch.float16, torch.bfloat16, torch.float64)


def widened(x: Tensor | None) -> Tensor | None:
    """A grid or table in float32. What has stride 1 keeps it."""
    if x is None or x.dtype not in _CONVERTED:
        return x
    rows = x[:1] if x.stride(0) == 0 else x
    unit = -1 if x.stride(-1) == 1 else -2
    wide = rows.movedim(unit, -1).to(torch.float32, memory_format=torch.contiguous_format)
    return wide.movedim(-1, unit).expand(x.shape)


@contextmanager
def widened_output(out: Tensor) -> Iterator[Tensor]:
    if out.dtype not in _CONVERTED:
        yield out
        return
    wide = torch.empty_like(out, dtype=torch.float32)
    yield wide
    out.copy_(wide)
