"""Finding out, from a few runs, what a model keeps from one call to the next."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uwkernels.accelerating.recognising import lineage
from uwkernels.freezing.capture.experiment import Experiment
from uwkernels.freezing.capture.snapshot import Snapshot, are_equal
from uwkernels.freezing.capture.source import Source, reset_method
from uwkernels.freezing.program.steps import Call
from uwkernels.freezing.program.trees import leaves, map_leaves, outline
from uwkernels.ops import PackedSpikes


class Trial(NamedTuple):
    call: Call
    result: Any  # the model's own


def cloned(tree: Any) -> Any:
    """Since a model may write into its input, and return what it keeps."""
    return map_leaves(lambda x: x.detach().clone() if isinstance(x, Tensor) else x, tree)


def agree(first: Any, second: Any) -> bool:
    if outline(first, lambda _: None) != outline(second, lambda _: None):
        return False
    return all(map(_leaves_agree, leaves(first), leaves(second)))


def _leaves_agree(first: Any, second: Any) -> bool:
    if isinstance(first, PackedSpikes) and isinstance(second, PackedSpikes):
        first, second = first.words, second.words
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return are_equal(first, second)
    is_comparable = first is None or isinstance(first, bool | int | float | str)
    return type(first) is type(second) and (not is_comparable or first == second)


def _other_inputs(call: Call) -> list[Call]:
    """Inputs of the same shapes, those first that the model is likelier to accept."""
    generator = torch.Generator().manual_seed(0)

    def shuffled(x: Tensor, draw: Callable[[Tensor], Tensor]) -> Tensor:
        if x.is_floating_point() and (x == x.flatten()[:1]).all():
            return torch.empty_like(x).copy_(
                draw(torch.rand(x.shape, generator=generator, device="cpu"))
            )
        order = torch.randperm(x.numel(), generator=generator, device="cpu").to(x.device)
        return torch.empty_like(x).copy_(x.flatten()[order].view(x.shape))

    return [
        map_leaves(lambda x, draw=draw: shuffled(x, draw) if isinstance(x, Tensor) else x, call)  # type: ignore[misc]
        for draw in (torch.clone, torch.round)
    ]


def longer_calls(call: Call) -> list[Call]:
    """With two steps, for each dimension that could be a time of one step."""

    def doubled(x: Any, axis: int) -> Any:
        return torch.cat([x, x], axis) if _has_length_one(x, axis) else x

    axes = [axis for axis in (0, 1) if any(_has_length_one(x, axis) for x in leaves(call.args))]
    return [call._replace(args=map_leaves(partial(doubled, axis=axis), call.args)) for axis in axes]


def _has_length_one(x: Any, axis: int) -> bool:
    return isinstance(x, Tensor) and x.ndim > axis and x.shape[axis] == 1


def run_trials(source: Source, experiment: Experiment, call: Call) -> list[Trial] | None:
    """The model's results from rest for `call`, and for another input if it takes one.

    None if they vary from call to call for no reason that can be seen.
    """
    start = Snapshot(source.names)
    try:
        if not source.is_examined:
            return _examine(source, experiment, call, start)
        trials = [_trial(source, experiment, call)]
        start.restore()
        return trials + _other_trial(source, experiment, call, start.restore)
    except BaseException:
        start.restore()
        raise


def _trial(source: Source, experiment: Experiment, call: Call) -> Trial:
    given = cloned(call)
    with experiment.running():
        result = source.call(given)
    return Trial(call, cloned(result))


def _other_trial(source: Source, experiment: Experiment, call: Call, rest: Any) -> list[Trial]:
    for other in _other_inputs(call):
        try:
            with suppress(Exception):  # whatever the model raises for an input that it refuses
                return [_trial(source, experiment, other)]
        finally:
            rest()
    return []


def _examine(
    source: Source, experiment: Experiment, call: Call, start: Snapshot
) -> list[Trial] | None:
    try:
        first = _trial(source, experiment, call)
    except RuntimeError:
        # The user's own neurons may still hold the potentials of a batch of another size.
        start.restore()
        if not _adopt(source, [m for m in source.names if source.holds_tensors(m)]):
            raise
        return run_trials(source, experiment, call)
    touched = start.changes()
    _refuse_outside_stepping(source, experiment, call)
    source.rest(source.stateful)
    after_first = Snapshot(source.names)
    others = _other_trial(source, experiment, call, lambda: source.rest(source.stateful))
    again = _trial(source, experiment, call)
    source.rest(source.stateful)
    drifting = after_first.changes()
    start.restore()
    if _adopt(source, list(drifting)):
        return run_trials(source, experiment, call)
    if not agree(first.result, again.result):
        if not drifting:
            return None
        module, names = next(iter(drifting.items()))
        raise ValueError(
            "freeze: expected each call to start from rest, but "
            f"{source.names[module] or 'the model'} keeps {names[0]!r} from one call to the next; "
            "give it a reset() method, or clear that at the start of forward"
        )
    for module in (m for m in source.stateful if not experiment.stands_in_for(m)):
        for name in (name for name in touched.get(module, ()) if isinstance(name, str)):
            if name != reset_method(module):  # snnTorch keeps a tensor called `reset`
                source.places[f"{source.names[module]}.{name}"] = module, name
    source.is_examined = True
    return [first, *others]


def _adopt(source: Source, keepers: list[nn.Module]) -> bool:
    """Takes a module that keeps something, and has a method to clear it, for a neuron."""
    by_name = {name: module for module, name in source.names.items()}
    found: list[nn.Module] = []
    for keeper in keepers:
        parts = source.names[keeper].split(".")
        line = (by_name.get(".".join(parts[:length])) for length in range(len(parts), -1, -1))
        owner = next(
            (module for module in line if module is not None and reset_method(module)), None
        )
        if owner is not None and owner not in source.stateful + found:
            found.append(owner)
    weights = [(weight, weight.clone()) for module in found for weight in module.parameters()]
    source.stateful += found
    source.rest(found)
    if any(not torch.equal(weight, before) for weight, before in weights):
        raise ValueError(
            f"freeze: {source.names[found[0]] or 'the model'} keeps something from one call to the "
            "next, and its reset() changes its weights too; clear that at the start of forward"
        )
    return bool(found)


def _refuse_outside_stepping(source: Source, experiment: Experiment, call: Call) -> None:
    def takes_one_step(module: nn.Module) -> bool:
        classes = lineage(module)
        is_single = (
            getattr(module, "step_mode", None) == "s" and "spikingjelly.Dropout" not in classes
        )
        return is_single or "snntorch.SpikingNeuron" in classes

    stepped = [m for m in source.stateful if experiment.calls[m] and takes_one_step(m)]
    if not stepped or max(experiment.calls[module] for module in stepped) > 1:
        return
    for longer in longer_calls(call):  # it may loop over time, and the example have one step
        source.rest(source.stateful)
        with suppress(Exception):  # whatever the model raises for an input that it refuses
            _trial(source, experiment, longer)
        if max(experiment.calls[module] for module in stepped) > 1:
            return
    raise ValueError(
        "freeze: expected a model that takes a whole sequence in each call, but "
        f"{source.names[stepped[0]] or 'this one'} is stepped from outside; use "
        'step_mode="m", or put the loop over time into the model'
    )
