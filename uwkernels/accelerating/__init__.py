"""`accelerate`: our kernels inside a model that was written for other libraries."""

from typing import TypeVar

from torch import nn

from uwkernels.accelerating.report import acceleration_report
from uwkernels.accelerating.strides import guard_strides, remove_guards
from uwkernels.accelerating.survey import has_neurons, survey
from uwkernels.accelerating.swapping import Accelerated, swap, unswap
from uwkernels.accelerating.synapses import Conv

__all__ = ["accelerate", "acceleration_report"]

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Give the layers of `model` our kernels, in place, and return it.

    Its modules, parameters, hooks and state dict stay the objects and keys that they were.
    `acceleration_report(model)` tells what was replaced, what was not, and why.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: expected a torch.nn.Module, got {type(model).__name__}")
    swap_layers(model, has_neurons(model))
    if any(isinstance(module, Conv) for module in model.modules()):
        guard_strides(model)
    return model


def swap_layers(model: nn.Module, spiking: bool) -> None:
    """Convolutions, norms and linear layers are swapped only where the model is `spiking`."""
    for _, module, kind, obstacle in survey(model, spiking):
        if obstacle is None and not isinstance(module, Accelerated):
            swap(module, kind)


def restore(model: nn.Module) -> None:
    """Undo `accelerate`."""
    remove_guards(model)
    for module in model.modules():
        unswap(module)
