"""The published WTConv2d. Users paste it into their projects, so it is known by what it does."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.nn import WTConv2d
from uwkernels.nn.hooks import is_watched

_PARTS = {"base_conv", "base_scale", "wavelet_convs", "wavelet_scale"}


def is_wavelet_conv(module: nn.Module) -> bool:
    return _PARTS.issubset(module._modules.keys()) or isinstance(module, WTConv2d)


def _learns_filters(module: nn.Module) -> bool:
    return any(filters.requires_grad for filters in module.parameters(recurse=False))


def _in_use(module: nn.Module) -> str | None:
    """The obstacles that can arise at any time."""
    if any(is_watched(part) for part in module.modules() if part is not module):
        return "one of its parts has a hook"
    return "it learns its wavelet" if _learns_filters(module) else None


@torch.no_grad()
def _behaves_as_published(module: Any) -> bool:
    """Tried with random weights, since small trained ones could hide a difference."""
    generator, twin = torch.Generator().manual_seed(0), copy.copy(module)
    twin._modules = copy.deepcopy(module._modules)
    for part in twin.children():
        for parameter in part.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator))
    weight = twin.base_conv.weight
    x = torch.randn(2, len(weight), 13, 18, generator=generator).to(weight)
    try:
        ours, theirs = WTConv2d.forward(twin, x), type(module).forward(twin, x)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return False
    rounding = 1e-4 if weight.is_cpu and weight.itemsize >= 4 else 3e-2  # a GPU may use TF32
    alike = isinstance(theirs, Tensor) and ours.shape == theirs.shape
    return alike and bool((ours - theirs).abs().max() <= rounding * theirs.abs().max())


class WaveletConv(Accelerated):
    effect = "all levels and the base branch in one op"
    methods = ("_load_from_state_dict",)

    @staticmethod
    def obstacle(module: Any) -> str | None:
        if module._modules.keys() - _PARTS - {"do_stride"}:
            return "it has parts that the published layer has not"
        if any(parameter.is_meta for parameter in module.parameters()):
            return "it has no weights yet"
        if (reason := _in_use(module)) or _behaves_as_published(module):
            return reason
        return "its results are not those of the published layer with the Haar wavelet"

    def run(self, x: Any) -> Any:
        if suits_kernels(x) and x.ndim == 4 and not _in_use(self.module):
            return WTConv2d.forward(self.module, x)
        if _learns_filters(self.module) and not torch.compiler.is_compiling():
            self.detach()  # they will not stay Haar's
        return NotImplemented

    def _load_from_state_dict(self, *args: Any) -> None:
        layer = self.module
        before = [filters.detach().clone() for filters in layer.parameters(recurse=False)]
        type(layer)._load_from_state_dict(layer, *args)
        after = layer.parameters(recurse=False)
        if not all(torch.allclose(a, b.to(a)) for a, b in zip(after, before, strict=True)):
            self.detach()  # the checkpoint has another wavelet
