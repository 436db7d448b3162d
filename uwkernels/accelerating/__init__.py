"""`accelerate`: our kernels inside a model that was written for other libraries."""

from torch import nn

from uwkernels.accelerating.declaring import declare
from uwkernels.accelerating.patching import patch_of, unpatch
from uwkernels.accelerating.report import acceleration_report
from uwkernels.accelerating.strides import LayoutSource, guard_strides, read_potentials_plainly
from uwkernels.accelerating.survey import survey

__all__ = ["accelerate", "acceleration_report", "declare", "restore"]


def accelerate[Model: nn.Module](model: Model) -> Model:
    """Give the layers of `model` our kernels, in place, and return it.

    Its modules, their types, parameters, hooks and state dict stay what they were.
    `acceleration_report(model)` tells what was replaced, what was not, and why.
    """
    _check("accelerate", model)
    swap_layers(model)
    if any(isinstance(patch_of(module), LayoutSource) for module in model.modules()):
        guard_strides(model)
    return model


def swap_layers(model: nn.Module) -> None:
    for _, module, kind, obstacle in survey(model):
        if kind is not None and obstacle is None and type(patch_of(module)) is not kind:
            unpatch(module)
            kind(module).attach()


def restore[Model: nn.Module](model: Model) -> Model:
    """Undo `accelerate`, in place, and return the model. Its weights and potentials stay."""
    _check("restore", model)
    for module in model.modules():
        unpatch(module)
        read_potentials_plainly(module)
    return model


def _check(function: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{function}: expected a torch.nn.Module, got {type(model).__name__}")
