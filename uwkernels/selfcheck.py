"""A small call of each op, to compare a device's kernels with the references."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels import backend, freeze, nn, ops


class Case(NamedTuple):
    run: Callable[[Tensor], Any]  # on currents [4, 2, 128, 9, 10]
    on_bits: bool = False


def _spikes(x: Tensor) -> Tensor:
    return nn.IF()(x)


def _seeded(module: torch.nn.Module, x: Tensor) -> torch.nn.Module:
    """With parameters in eighths: their sums are exact, so that no spike flips by rounding."""
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data = torch.randint(-8, 9, parameter.shape, generator=generator) / 8
    return module.to(x.device, x.dtype)


def _conv(x: Tensor) -> torch.nn.Module:
    return _seeded(nn.SpikeConv2d(128, 128, 3, padding=1), x)


def _with_weight_gradients(module: torch.nn.Module, x: Tensor) -> list[Tensor]:
    y = module(x)
    return [y, *torch.autograd.grad(y, list(module.parameters()), y.detach(), retain_graph=True)]


class _Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.neuron = torch.nn.Conv2d(3, 64, 3), nn.IF()

    def forward(self, images: Tensor) -> Tensor:
        return self.neuron(self.conv(images).unsqueeze(0))


def _encoded(x: Tensor) -> Tensor:
    images = x[0, :, :3].detach()
    return freeze(_seeded(_Encoder(), x), images)(images)


def _frozen(x: Tensor) -> Tensor:
    return freeze(torch.nn.Sequential(nn.IF(), _conv(x), nn.IF()), x.detach())(x)


CASES = {
    "if_neuron": Case(ops.if_neuron),
    "lif_neuron": Case(
        lambda x: ops.lif_neuron(x, decay_input=False, reset=None, surrogate="atan")
    ),
    "sebn": Case(lambda x: _seeded(nn.SeBN(128, 4), x)(x)),
    "sebn with a neuron": Case(lambda x: nn.NormFire(nn.SeBN(128, 4), nn.IF()).to(x.device)(x, x)),
    "pack and unpack_spikes": Case(lambda x: ops.unpack_spikes(ops.pack_spikes(x > 0)), True),
    "spike_denoise": Case(lambda x: ops.spike_denoise(x > 0), True),
    "spike_conv2d": Case(lambda x: _with_weight_gradients(_conv(x), _spikes(x))),
    "spike_conv2d, frozen": Case(_frozen),
    "encoder, frozen": Case(_encoded),
    "haar_dwt and haar_idwt": Case(lambda x: ops.haar_idwt(ops.haar_dwt(x[0]) * 2)),
    "wavelet_conv2d": Case(
        lambda x: _with_weight_gradients(_seeded(nn.WTConv2d(128, 128, wt_levels=2), x), x[0])
    ),
}


def results(case: Case, device: torch.device, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """The outputs and, where there is one, the gradient of the currents."""
    generator = torch.Generator().manual_seed(0)
    x, weights = (torch.randint(-8, 9, (2, 4, 2, 128, 9, 10), generator=generator) / 8).to(
        device, dtype
    )
    outputs = case.run(x.requires_grad_())
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    if outputs[0].requires_grad:
        grad = weights.flatten()[: outputs[0].numel()].view_as(outputs[0])
        outputs += torch.autograd.grad(outputs[0], x, grad)
    return [output.detach().float() for output in outputs]


def difference(case: Case, device: torch.device) -> float:
    """The largest difference from the reference, relative to each result's largest value."""
    with backend("reference"):
        expected = results(case, device)
    pairs = zip(results(case, device), expected, strict=True)
    return torch.stack([(a - e).abs().max() / e.abs().max() for a, e in pairs]).max().item()
