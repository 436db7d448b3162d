"""The one table of other libraries' layers, for `accelerate` and `freeze`.

Which of a model's modules can have our kernels, and why the others cannot.
"""

from collections.abc import Iterator

from torch import nn

from uwkernels.accelerating.jelly import JellyNeuron
from uwkernels.accelerating.leaky import Leaky
from uwkernels.accelerating.norm import BatchNorm
from uwkernels.accelerating.patching import Accelerated
from uwkernels.accelerating.recognising import lineage, origin
from uwkernels.accelerating.synapses import Conv, Linear
from uwkernels.accelerating.wavelet import WaveletConv, is_wavelet_conv
from uwkernels.nn import IF

_NEURONS = (JellyNeuron, Leaky)
_LAYERS = (Conv, Linear, BatchNorm)


def kind_of_layer(module: nn.Module) -> type[Accelerated] | None:
    if is_wavelet_conv(module):
        return WaveletConv
    classes = set(lineage(module))
    return next((k for k in (*_NEURONS, *_LAYERS) if classes.intersection(k.family)), None)


def has_neurons(model: nn.Module) -> bool:
    return any(isinstance(m, IF) or kind_of_layer(m) in _NEURONS for m in model.modules())


def _obstacle(module: nn.Module, kind: type[Accelerated], spiking: bool) -> str | None:
    if kind in _LAYERS and not spiking:
        return "the model has no spiking neurons"
    if origin(module) is None:
        return "one of its methods was replaced"
    if kind is not WaveletConv and origin(module) not in kind.known:
        return (
            "its class has its own dynamics" if kind in _NEURONS else "its class has its own code"
        )
    return kind.obstacle(module)


def survey(
    model: nn.Module, spiking: bool
) -> Iterator[tuple[str, nn.Module, type[Accelerated], str | None]]:
    """The name, module, kind and obstacle of each layer that is of interest."""
    covered: set[nn.Module] = set()
    for name, module in model.named_modules():
        kind = kind_of_layer(module)
        if kind is None or module in covered:
            continue
        if kind is WaveletConv:
            covered.update(module.modules())
        if not lineage(module)[0].startswith("uwkernels."):
            yield name, module, kind, _obstacle(module, kind, spiking)
