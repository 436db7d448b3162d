import pytest
import torch

from uwdetect.training.muon import Muon, orthogonalized

SHAPES = [(16, 32, 3, 3), (16, 32, 3, 3), (48, 16, 1, 1)]


@pytest.mark.parametrize("shape", [(3, 16, 40), (2, 40, 16)])
def test_it_keeps_the_directions_and_evens_out_their_lengths(shape):
    matrices = torch.randn(shape) * torch.logspace(-3, 3, shape[0])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    lengths = left.mT @ orthogonalized(matrices) @ right.mT
    diagonal = lengths.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(lengths, diagonal.diag_embed(), rtol=0, atol=1e-3)
    assert diagonal.min() > 0.6 and diagonal.max() < 1.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_its_steps_are_pytorchs(dtype, real_device):
    ours = [torch.zeros(shape, device=real_device) for shape in SHAPES]
    theirs = [weight.flatten(1).clone() for weight in ours]
    optimizers = (
        Muon(ours, 0.1, 0.5, dtype),
        torch.optim.Muon(theirs, 0.1, 0.5, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for weight, matrix in zip(ours, theirs, strict=True):
            weight.grad = torch.randn_like(weight)
            matrix.grad = weight.grad.flatten(1)
        for optimizer in optimizers:
            optimizer.step()
    for weight, matrix in zip(ours, theirs, strict=True):
        # PyTorch's fifteen products are each rounded to bfloat16.
        assert (weight.flatten(1) - matrix).norm() < 0.03 * matrix.norm()
