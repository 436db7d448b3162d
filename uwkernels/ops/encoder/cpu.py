"""The encoder in C++."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uwkernels.backends import native
from uwkernels.ops.geometry import Geometry
from uwkernels.ops.layout import distinct_steps
from uwkernels.ops.neuron.operands import Firing


def arrange(weight: Tensor) -> Tensor:
    """`[kh, out / 16, kw * in, 16]`."""
    rows = F.pad(weight[0].float().permute(2, 3, 1, 0), (0, -weight.shape[1] % 16))
    return rows.flatten(1, 2).unflatten(2, (-1, 16)).transpose(1, 2).contiguous()


def encode(
    x: Tensor, arranged: Tensor, scale: Tensor, shift: Tensor, shape: Geometry, firing: Firing,
    dtype: torch.dtype, out: Tensor,
) -> None:  # fmt: skip
    frames = distinct_steps(x).to(dtype).float().movedim(2, -1)
    native().encode(frames, arranged, shape, scale, shift, *firing.for_native(), out)
