"""How 0 and 1 look in each dtype. Kernels see only unsigned integers of the same width."""

import torch

# dtype: (the bits of 1, the bits of which 0 has none: all but the sign)
ENCODINGS = {
    torch.bool: (1, 0xFF),
    torch.float16: (0x3C00, 0x7FFF),
    torch.bfloat16: (0x3F80, 0x7FFF),
    torch.float32: (0x3F800000, 0x7FFFFFFF),
    torch.float64: (0x3FF << 52, (1 << 63) - 1),
}
