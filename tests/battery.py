"""What the op tests share: inputs, and the comparison with the reference."""

import os

import pytest
import torch

import uwkernels

EXAMPLES = int(os.environ.get("UWK_EXAMPLES", 15))  # of each property
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="needs TorchScript")

# The error of one rounding to each dtype, with room for a few float32 roundings before it.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
LAYOUTS = ["contiguous", "channels_last", "sliced", "sliced_channels_last"]


def laid_out(x, layout):
    """The same values, of shape [T, N, C, ...], with other strides."""
    if layout.endswith("channels_last"):
        rows = x.movedim(2, -1)
        return laid_out(rows, layout.removesuffix("channels_last")).movedim(-1, 2)
    if layout.startswith("sliced"):
        return torch.cat([x, x], -1)[..., x.shape[-1] :]
    return x.contiguous()


def random_spikes(*shape, rate=0.3, device="cpu", dtype=torch.float32):
    return (torch.rand(shape) < rate).to(device, dtype)


def eighths(*shape, device="cpu", dtype=torch.float32):
    """Values whose sums are exact in binary, so that no spike can flip by rounding."""
    return (torch.randint(-8, 12, shape) / 8).to(device, dtype)


def assert_near(actual, expected, dtype=None):
    """Within rounding of the largest value."""
    size = expected.abs().max().item() if expected.numel() else 0
    bound = TOLERANCE[dtype or actual.dtype] * size
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=bound)


def with_gradients(function, *inputs):
    """The outputs of `function`, then its inputs' gradients under fixed weights."""
    leaves = [x if x is None else x.detach().requires_grad_() for x in inputs]
    outputs = function(*leaves)
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    generator = torch.Generator().manual_seed(1)
    # Transposed, since upstream gradients are often not contiguous.
    weights = [torch.randint(-8, 9, y.shape[::-1], generator=generator).to(y) / 8 for y in outputs]
    weights = [weight.permute(tuple(reversed(range(weight.ndim)))) for weight in weights]
    grads = torch.autograd.grad(outputs, [x for x in leaves if x is not None], weights)
    return [y.detach() for y in (*outputs, *grads)]


def assert_matches_reference(function, *inputs, dtype=torch.float32, oracle=torch.float32):
    """Outputs and gradients equal those of the reference in the `oracle` dtype. Returns them."""
    actual = with_gradients(function, *inputs)
    with uwkernels.backend("reference"):
        expected = with_gradients(function, *(x if x is None else x.to(oracle) for x in inputs))
    for a, e in zip(actual, expected, strict=True):
        assert_near(a, e, dtype)
    return actual


@torch.no_grad()
def settle(model, x):
    """Give the norms the statistics of `x`, then make the model exact in binary.

    Every sum in it is then exact for inputs in 32nds, so all implementations fire the same spikes.
    """
    norms = [module for module in model.modules() if isinstance(module, uwkernels.nn.SeBN)]
    for norm in norms:
        norm.momentum = 1.0
    for module in model.modules():
        module.training = module in norms
        if isinstance(module, torch.nn.Conv2d):
            for parameter in module.parameters():
                parameter.copy_((parameter * 256).round() / 256)
    model(x)
    for norm in norms:
        scale = norm.weight * torch.rsqrt(norm.n * (norm.running_var + norm.eps))
        norm.weight.copy_((scale * 4).round() / 4)
        for table in (norm.running_mean, norm.bias):
            table.copy_((table * 256).round() / 256)
        norm.running_var.fill_(1)
        norm.n, norm.eps = 1, 0.0
    return model.eval()


def exact_images(*shape, device="cpu"):
    return (torch.randint(33, shape) / 32).to(device)
