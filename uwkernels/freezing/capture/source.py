"""The copy of a model that programs are captured from."""

import inspect
import pickle
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating.recognising import lineage
from uwkernels.copying import plain_copy
from uwkernels.freezing.capture.hooks import wrap_hook
from uwkernels.freezing.capture.snapshot import holders
from uwkernels.freezing.capture.stand_ins import describes_its_forward
from uwkernels.freezing.program.steps import Call
from uwkernels.freezing.program.trees import map_leaves
from uwkernels.nn import NormFire
from uwkernels.nn.hooks import has_hooks

RESET_METHODS = ("reset", "reset_mem")
_SNNTORCH_STATE = ("mem", "spk", "syn", "syn_exc", "syn_inh")


def simplify(module: nn.Module) -> nn.Module:
    """Replace, in place, each module that offers `simplified()` with what that returns."""
    if isinstance(module, torch.jit.ScriptModule):
        return module
    module = module._modules.get("_orig_mod") or module  # as it was before `torch.compile`
    is_fused_anyway = isinstance(module, NormFire)
    if (
        not is_fused_anyway
        and describes_its_forward(module, "simplified")
        and not any(map(has_hooks, module.modules()))
    ):
        module = module.simplified()  # type: ignore[operator]
    for name, child in module._modules.items():
        if child is not None:
            module._modules[name] = simplify(child)
    return module


def reset_method(module: nn.Module) -> Any:
    """The name of the one that can be called without arguments, if there is one."""
    for name in RESET_METHODS:
        method = inspect.getattr_static(type(module), name, None)
        if inspect.isfunction(method):
            parameters = list(inspect.signature(method).parameters.values())[1:]
            if all(p.default is not p.empty or str(p).startswith("*") for p in parameters):
                return name
    return None


def is_library_neuron(module: nn.Module) -> bool:
    """One of SpikingJelly's or snnTorch's modules that keep something from call to call."""
    return not {"spikingjelly.MemoryModule", "snntorch.SpikingNeuron"}.isdisjoint(lineage(module))


class Source:
    """Between uses its neurons are at rest. Whoever runs it holds `lock`."""

    def __init__(self, model: nn.Module, example: Call) -> None:
        self.example = map_leaves(
            lambda x: x.detach().clone() if isinstance(x, Tensor) else x, example
        )
        self.model = simplify(plain_copy(model, wrap_hook).eval()).eval().requires_grad_(False)
        self.names = {module: name for name, module in self.model.named_modules()}
        self.stateful = [m for m in self.names if is_library_neuron(m) and reset_method(m)]
        # What its own code keeps in those, which a stream must carry: a module and an attribute.
        self.places: dict[str, tuple[nn.Module, str]] = {}
        self.is_examined = False
        self.lock = threading.RLock()
        self.rest(self.stateful)

    def rest(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            getattr(type(module), reset_method(module))(module)
            if "snntorch.SpikingNeuron" in lineage(module):
                # Its zeros keep the last input's shape, which the program would then expect.
                for name in module._buffers.keys() & _SNNTORCH_STATE:
                    module._buffers[name] = getattr(module, name).new_zeros(0)

    def call(self, call: Call) -> Any:
        if call.carried is None:
            return self.model(*call.args, **call.kwargs)
        for key, value in call.carried.items():
            setattr(*self.places[key], value)
        for module in self.stateful if call.carried else ():
            vars(module)[reset_method(module)] = partial(self._reset_in_vain, module)
        result = self.model(*call.args, **call.kwargs)
        return result, {key: getattr(*place) for key, place in self.places.items()}

    def _reset_in_vain(self, module: nn.Module) -> Any:
        """In a stream, a model that resets its neurons as it starts gets their potentials back."""
        kept = {
            name: getattr(module, name) for owner, name in self.places.values() if owner is module
        }
        result = getattr(type(module), reset_method(module))(module)
        fresh = {id(getattr(module, name)): value for name, value in kept.items()}
        for name, value in kept.items():
            setattr(module, name, value)
        return map_leaves(lambda leaf: fresh.get(id(leaf), leaf), result)

    def move(self, move: Callable[[Tensor], Tensor]) -> None:
        with self.lock:
            self.model._apply(move)
            self.example = map_leaves(
                lambda x: move(x) if isinstance(x, Tensor) else x, self.example
            )

    def holds_tensors(self, module: nn.Module) -> bool:
        held = (
            x
            for holder in holders(module)
            for x in (holder.values() if isinstance(holder, dict) else holder)
        )
        return any(isinstance(x, Tensor) for x in held)

    def can_be_pickled(self) -> bool:
        """Not if one of its classes or hooks was defined inside a function."""
        try:
            pickle.dumps(self.model)
        except (AttributeError, TypeError, pickle.PicklingError):
            return False
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())
