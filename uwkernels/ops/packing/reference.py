"""The definition of packing."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _bit_values(device: torch.device) -> Tensor:
    return 1 << torch.arange(32, dtype=torch.int32, device=device)


def pack(spikes: Tensor) -> Tensor:
    bits = F.pad(spikes.movedim(2, -1).to(torch.int32), (0, -spikes.shape[2] % 32))
    grouped = bits.unflatten(-1, (bits.shape[-1] // 32, 32))
    return (grouped * _bit_values(spikes.device)).sum(-1, dtype=torch.int32).contiguous()


def unpack(words: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    bits = (words.unsqueeze(-1) & _bit_values(words.device)) != 0
    return bits.flatten(-2)[..., :channels].to(dtype).movedim(-1, 2)
