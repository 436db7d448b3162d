"""The one table of other libraries' layers, for `accelerate` and `freeze`.

Which of a model's modules do work, which can have our kernels, and why the others cannot.
"""

from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from uwkernels.accelerating.declaring import DeclaredNeuron, declaration_of
from uwkernels.accelerating.jelly import JellyNeuron
from uwkernels.accelerating.leaky import Leaky
from uwkernels.accelerating.norm import BatchNorm
from uwkernels.accelerating.patching import Accelerated
from uwkernels.accelerating.pooling import MaxPool
from uwkernels.accelerating.recognising import lineage, origin
from uwkernels.accelerating.redirecting import RedirectedConv, calls_conv2d
from uwkernels.accelerating.synapses import Conv, Linear
from uwkernels.accelerating.wavelet import WaveletConv, is_wavelet_conv
from uwkernels.nn.neuron import Neuron

_NEURONS = (JellyNeuron, Leaky, DeclaredNeuron)
_BY_LINEAGE = (JellyNeuron, Leaky, Conv, Linear, BatchNorm, MaxPool)
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_IDLE = (nn.Identity, nn.Flatten, nn.Unflatten)


class Finding(NamedTuple):
    name: str
    module: nn.Module
    kind: type[Accelerated] | None  # None for a layer that we have no kernel for
    obstacle: str | None  # why it keeps its own code


def kind_of_layer(module: nn.Module) -> type[Accelerated] | None:
    if declaration_of(module) is not None:
        return DeclaredNeuron
    if is_wavelet_conv(module):
        return WaveletConv
    classes = set(lineage(module))
    kind = next((kind for kind in _BY_LINEAGE if classes.intersection(kind.family)), None)
    return RedirectedConv if kind is Conv and calls_conv2d(module) else kind


def has_neurons(model: nn.Module) -> bool:
    return any(isinstance(m, Neuron) or kind_of_layer(m) in _NEURONS for m in model.modules())


def _obstacle(module: nn.Module, kind: type[Accelerated] | None) -> str | None:
    if kind is None:
        is_torchs = any(name.startswith("torch.") for name in lineage(module)[:-2])
        return "we have no kernel for it" if is_torchs else "it runs its own code"
    if origin(module) is None:
        return "one of its methods was replaced"
    if kind.known and origin(module) not in kind.known:
        return f"its class has its own {'dynamics' if kind in _NEURONS else 'code'}"
    return kind.obstacle(module)


def _is_a_layer(module: nn.Module) -> bool:
    """Whether it is a leaf, or has only helpers inside it, as a hand-written neuron may."""
    if isinstance(module, _CONTAINERS + _IDLE):
        return False
    parts = [part for part in module.modules() if part is not module]
    return not any(
        part._parameters or kind_of_layer(part) or isinstance(part, Neuron) for part in parts
    )


def survey(model: nn.Module) -> Iterator[Finding]:
    """Each layer that does work, unless it is one of our own modules."""
    covered: set[nn.Module] = set()
    for name, module in model.named_modules():
        if module in covered:
            continue
        kind = kind_of_layer(module)
        if kind is WaveletConv or _is_a_layer(module):
            covered.update(module.modules())
        has_weights = any(True for _ in module.parameters(recurse=False))
        is_of_interest = kind is not None or module in covered or has_weights
        if is_of_interest and not lineage(module)[0].startswith("uwkernels."):
            yield Finding(name, module, kind, _obstacle(module, kind))
