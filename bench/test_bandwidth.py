"""The floor for every op that is bound by memory."""

import torch


def test_copy(measure, device):
    source = torch.rand(2**27 if device.type == "cuda" else 2**25, device=device)
    target = torch.empty_like(source)
    # Within a CUDA graph, a copy_ is slower than a kernel that does the same.
    measure("copy", "PyTorch", lambda: torch.neg(source, out=target), moved=2 * source.nbytes)
    assert torch.equal(source, -target)
