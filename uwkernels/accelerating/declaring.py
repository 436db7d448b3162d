"""Hand-written neurons that are declared to equal one of ours, which is verified before use."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.backends import backend
from uwkernels.nn.hooks import is_watched
from uwkernels.nn.neuron import Neuron

_ATTRIBUTE = "_uwkernels_declaration"
_TRIAL_ELEMENTS = 20_000  # at least, in up to so many calls:
_MOST_TRIALS = 50


def declare[Model: nn.Module](model: Model, kind: type[nn.Module], neuron: Neuron) -> Model:
    """Say that each module of the class `kind` in `model` equals `neuron`, and return the model.

    `accelerate` and `freeze` then run our kernels in its place. They first compare its spikes and
    gradients with ours, for each number of steps that it gets. A difference is a `ValueError`.
    """
    if not (isinstance(model, nn.Module) and isinstance(kind, type)):
        raise TypeError("declare: expected a torch.nn.Module, and the class of its neurons")
    if not isinstance(neuron, Neuron) or neuron.constants().has_tensors:
        raise TypeError(
            "declare: expected a uwkernels.nn.IF, LIF or ILIF whose options are numbers, "
            f"got {neuron!r}"
        )
    found = {name: module for name, module in model.named_modules() if type(module) is kind}
    if not found:
        raise ValueError(f"declare: expected a module of the class {kind.__name__}, found none")
    for name, module in found.items():
        if any(True for _ in module.parameters()):
            raise ValueError(f"declare: expected a neuron without parameters, but {name} has some")
    for name, module in found.items():
        vars(module)[_ATTRIBUTE] = Declaration(name or kind.__name__, copy.deepcopy(neuron))
    return model


def declaration_of(module: nn.Module) -> "Declaration | None":
    return vars(module).get(_ATTRIBUTE)


class Declaration:
    def __init__(self, name: str, neuron: Neuron) -> None:
        self.name, self.neuron = name, neuron
        self._verified: set[tuple[Any, ...]] = set()

    def verify(self, module: nn.Module, x: Tensor) -> None:
        """Once for each form of input, and again if the module's settings change."""
        settings = tuple(
            value
            for part in module.modules()
            for value in vars(part).values()
            if isinstance(value, int | float | str)
        )
        key = x.ndim, x.shape[0] if self.neuron.has_memory else None, settings
        if key in self._verified:
            return
        generator = torch.Generator().manual_seed(0)
        with torch.inference_mode(False), torch.enable_grad(), backend("reference"):
            for _ in range(max(2, min(_TRIAL_ELEMENTS // x.numel(), _MOST_TRIALS))):
                if difference := self._trial(module, x, generator):
                    raise ValueError(
                        f"declare: {self.name} does not equal {self.neuron!r} on currents of shape "
                        f"{list(x.shape)}: {difference}"
                    )
        self._verified.add(key)

    def _trial(self, module: nn.Module, like: Tensor, generator: torch.Generator) -> str | None:
        """Half of the currents are eighths, which land on thresholds and on surrogates' edges."""
        rule = self.neuron.constants().rule
        spread = (abs(rule.threshold) or 1) * max(rule.levels, 1) * max(rule.tau, 1)
        noise, weights = torch.randn(2, *like.shape, generator=generator, device="cpu")
        x = (noise + 0.5) * spread
        is_exact = torch.rand(like.shape[1:], generator=generator, device="cpu") < 0.5
        x = torch.where(is_exact, (8 * x).round() / 8, x).to(like.device).requires_grad_()
        theirs, ours = type(module).forward(module, x.clone()), self.neuron(x)
        if not isinstance(theirs, Tensor) or theirs.shape != ours.shape:
            return "its result is not a tensor of that shape"
        # The same formula in another order rounds differently, which flips a rare spike.
        allowed = x.numel() // 10_000
        if (wrong := int((theirs != ours).sum())) > allowed:
            return f"{wrong / x.numel():.2%} of its spikes differ"
        if not theirs.requires_grad:
            return "it passes no gradient"
        grads = [torch.autograd.grad(y, x, weights.to(y))[0] for y in (theirs, ours)]
        if (
            wrong := int((~torch.isclose(grads[0], grads[1], rtol=1e-4, atol=1e-5)).sum())
        ) > allowed:
            return f"its spikes agree, but {wrong / x.numel():.2%} of its gradients differ"
        return None


class DeclaredNeuron(Accelerated):
    effect = "declared to be one of ours: all steps in one kernel"

    @staticmethod
    def obstacle(module: Any) -> str | None:
        watched = any(is_watched(part) for part in module.modules() if part is not module)
        return "one of its parts has a hook" if watched else None

    def run(self, x: Any) -> Any:
        declaration = declaration_of(self.module)
        # A compiler cannot follow the verification, and fuses the module's own code well.
        if declaration is None or torch.compiler.is_compiling() or not suits_kernels(x):
            return NotImplemented
        if x.ndim == 0 or self.obstacle(self.module):
            return NotImplemented
        declaration.verify(self.module, x)
        return declaration.neuron.forward(x)
