"""Other libraries' neurons, which keep their potentials from call to call."""

import copy
from collections import Counter
from typing import Any

from torch import Tensor, nn

from uwkernels.accelerating.recognising import lineage


def _reset_method(module: nn.Module) -> Any:
    """SpikingJelly's or snnTorch's."""
    methods = (getattr(module, name, None) for name in ("reset", "reset_mem"))
    return next(filter(callable, methods), None)


def keeps_state(module: nn.Module) -> bool:
    return _reset_method(module) is not None


def stateful_modules(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if keeps_state(module)]


def rest(modules: list[nn.Module]) -> None:
    for module in modules:
        _reset_method(module)()


def state_names(module: nn.Module) -> list[str]:
    """The attributes in which a SpikingJelly module leaves something after a call."""
    return [*vars(module).get("_memories", ()), *vars(module).keys() & {"v_seq"}]


def snapshot_of(model: nn.Module) -> nn.Module:
    """A deep copy, also where a training step has left potentials in autograd's graph."""
    memo: dict[int, Any] = {}
    for module in stateful_modules(model):
        for holder in (vars(module), module._buffers, vars(module).get("_memories", {})):
            live = [x for x in holder.values() if isinstance(x, Tensor) and not x.is_leaf]
            memo |= {id(x): x.detach().clone() for x in live}
    return copy.deepcopy(model, memo)


def _takes_one_step(module: nn.Module) -> bool:
    classes = lineage(module)
    if "snntorch.SpikingNeuron" in classes:
        return True
    return getattr(module, "step_mode", None) == "s" and "spikingjelly.Dropout" not in classes


def loops_over_steps(model: nn.Module, example: Tensor) -> bool:
    """Whether the model steps its neurons itself. One that its caller must step is refused."""
    names = {m: name for name, m in model.named_modules() if keeps_state(m) and _takes_one_step(m)}
    if not names:
        return False
    calls: Counter[nn.Module] = Counter()
    hooks = [m.register_forward_pre_hook(lambda m, _: calls.update([m])) for m in names]
    model(example.clone())
    for hook in hooks:
        hook.remove()
    if max(calls.values(), default=0) == 1:
        raise ValueError(
            "freeze: expected a model that takes a whole sequence in each call, but "
            f"{names[next(iter(calls))] or 'this one'} is stepped from outside; use "
            'step_mode="m", or put the loop over time into the model'
        )
    return bool(calls)
