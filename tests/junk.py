"""Ways to spoil an argument."""

import math

import numpy as np
import torch

from uwkernels import ops


def misaligned(x):
    memory = bytearray(1 + max(x.nbytes, x.itemsize))
    flat = torch.frombuffer(memory, dtype=x.dtype, offset=1)
    return flat[: x.numel()].view(x.shape).copy_(x)


def freed(x):
    """As sharded training leaves a weight between its uses."""
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


def on_tensors(change):
    """Applies `change` to a tensor, to the first of a list, or to packed spikes' own words."""

    def spoil(value):
        if isinstance(value, list):
            return [spoil(value[0]), *value[1:]]
        if isinstance(value, ops.PackedSpikes):
            return ops.PackedSpikes(spoil(value.words), value.channels)
        return change(value) if isinstance(value, torch.Tensor) and value.ndim else value

    return spoil


_VALUES = [None, "a", b"", (), [], {}, [None], (1, 2, 3), object(), True, 0, -1, 0.5, 7]
_VALUES += [2**31, 2**63, 2**70, -(2**63), 1e300, math.nan, math.inf, 1j, np.ones(3), torch.int8]
_VALUES += [torch.tensor(2), torch.tensor(0.5), torch.empty(0)]
_CHANGES = [
    *(lambda x, d=d: x.movedim(d % x.ndim, 0)[1:].movedim(0, d % x.ndim) for d in range(5)),
    *(lambda x, d=d: x.movedim(d % x.ndim, 0)[:0].movedim(0, d % x.ndim) for d in range(5)),
    *(lambda x, d=d: torch.cat([x, x], d % x.ndim) for d in range(5)),
    *(lambda x, to=to: x.to(to) for to in (torch.half, torch.bfloat16, torch.double, torch.bool)),
    *(lambda x, to=to: x.to(to) for to in (torch.int8, torch.int32, torch.cfloat, "meta")),
    lambda x: x[None],
    lambda x: x.flatten(),
    lambda x: x.transpose(0, -1),
    lambda x: torch.full_like(x, math.nan if x.is_floating_point() else -1),
    lambda x: x.numpy(),
    lambda x: x.to_sparse(),
    lambda x: x.float().to_mkldnn() if x.numel() and torch.backends.mkldnn.is_available() else x,
    lambda x: torch.nested.as_nested_tensor([x, x], layout=torch.jagged),
    lambda x: (1j * x).conj().imag,
    misaligned,
    freed,
]
JUNK = [*(lambda _, value=value: value for value in _VALUES), *map(on_tensors, _CHANGES)]
