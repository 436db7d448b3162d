"""Compares a device's kernels with the references."""

import importlib
import pkgutil

import torch
from torch import Tensor

from uwkernels.backends import backend, package_folders
from uwkernels.ops.case import Case, eighths

CASES: dict[str, Case] = {
    name: case
    for module in pkgutil.walk_packages(package_folders(), "uwkernels.")
    if module.name.endswith(".cases")
    for name, case in importlib.import_module(module.name).CASES.items()
}


def results(case: Case, device: torch.device, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """The outputs and, where there is one, the gradient of the currents."""
    x, weights = eighths(torch.empty(0, device=device, dtype=dtype), 2, 4, 2, 128, 9, 10).detach()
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
