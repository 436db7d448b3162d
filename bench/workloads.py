"""Inputs that the benchmarks share. A GPU gets bfloat16 at batch 16, a CPU float32."""

import os
from pathlib import Path

import torch
import torch.nn.functional as F

from uwkernels.ops import PackedSpikes, unpack_spikes
from uwkernels.ops.layout import in_layout


def working_dtype(device):
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def autocast(device):
    return torch.autocast(device.type, torch.bfloat16, device.type == "cuda", cache_enabled=False)


def precision(device):
    return "bf16" if device.type == "cuda" else "fp32"


def channels_last(x):
    return in_layout(x, channels_last=True)


def random_spikes(shape, rate, device):
    return (torch.rand(shape, device=device) < rate).to(working_dtype(device))


def relative_error(actual, expected):
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


def assert_as_close_as(plain, actual, exact, floor):
    """A whole network amplifies rounding, so the measure is plain PyTorch's own error."""
    for p, a, e in zip(plain, actual, exact, strict=True):
        assert relative_error(a, e) <= max(1.5 * relative_error(p, e), floor)


def forward_and_backward(function, x, grad, parameters=()):
    """A function that returns the output and the input's gradient."""

    def run():
        y = function(x)
        return y.detach(), torch.autograd.grad(y, [x, *parameters], grad)[0]

    return run


@torch.no_grad()
def count_work(model, x, kind, skipped=0):
    """The multiply-adds of one kind of convolution, and the share whose input is not 0."""
    rates, work = [], []

    def note(conv, inputs, output):
        maps = unpack_spikes(inputs[0]) if isinstance(inputs[0], PackedSpikes) else inputs[0]
        rates.append((maps != 0).float().mean().item())
        work.append(output.numel() * conv.weight[0].numel())

    convs = [module for module in model.modules() if isinstance(module, kind)]
    hooks = [conv.register_forward_hook(note) for conv in convs[skipped:]]
    model(x)
    for hook in hooks:
        hook.remove()
    selected = sum(rate * amount for rate, amount in zip(rates, work, strict=True))
    return sum(work), selected / sum(work)


def images(count, size):
    """Photographs from `UWK_DATA` if it is set, else smooth noise."""
    if "UWK_DATA" not in os.environ:
        octaves = (torch.rand(count, 3, n, n) for n in (2, 8, 32, 128))
        return sum(F.interpolate(x, size, mode="bilinear") for x in octaves) / 4
    from torchvision.io import decode_image

    paths = sorted(Path(os.environ["UWK_DATA"], "data/uodd/images/val").iterdir())
    photos = [
        decode_image(path, "RGB")[None] / 255 for path in paths[:: len(paths) // count][:count]
    ]
    return torch.cat([F.interpolate(x, (size, size), mode="bilinear") for x in photos])
