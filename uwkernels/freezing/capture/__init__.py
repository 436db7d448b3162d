"""From a model and one call of it to a program that has been checked against the model."""

import enum
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uwkernels.accelerating.survey import has_neurons
from uwkernels.freezing.capture.examining import Trial, agree, cloned, longer_calls, run_trials
from uwkernels.freezing.capture.experiment import Experiment
from uwkernels.freezing.capture.recorder import Recorder
from uwkernels.freezing.capture.snapshot import Snapshot, are_equal
from uwkernels.freezing.capture.source import Source
from uwkernels.freezing.capture.stand_ins import stand_in_for
from uwkernels.freezing.passes.aliasing import settle_writes
from uwkernels.freezing.passes.scheduling import schedule
from uwkernels.freezing.passes.stacks import fills_as_stacks
from uwkernels.freezing.program.sizes import Formula
from uwkernels.freezing.program.steps import Call, Program, Value
from uwkernels.freezing.program.trees import leaves, map_leaves
from uwkernels.freezing.runtime.operations import Unmet
from uwkernels.freezing.runtime.runner import Runner
from uwkernels.ops import PackedSpikes

_CONSTANTS = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device)
_FIRING_TESTS = ("ge", "gt", "heaviside", "round", "floor")


class Uncapturable(NamedTuple):
    reason: str  # why the whole model must run as it is


def capture(source: Source, call: Call) -> Program | Uncapturable:
    """Raises what the model raises for this call."""
    device = device_of(call, source)
    autocast = (
        torch.autocast(device.type, enabled=False)
        if torch.amp.is_autocast_available(device.type)
        else torch.no_grad()
    )
    with source.lock, torch.inference_mode(False), torch.no_grad(), autocast:
        stand_ins = {m: stand_in for m in source.names if (stand_in := stand_in_for(m))}
        experiment = Experiment(source.names, stand_ins)
        with experiment.attached():
            trials = run_trials(source, experiment, cloned(call))
            if trials is None:
                return Uncapturable("its results vary from call to call")
            if not all(isinstance(x, (Tensor, PackedSpikes, *_CONSTANTS)) for x in leaves(call)):
                return Uncapturable("one of its arguments is neither a tensor nor a constant")
            return _Attempts(source, experiment, trials, device).best()


def device_of(call: Call, source: Source) -> torch.device:
    tensors = [x for x in leaves(call) if isinstance(x, Tensor | PackedSpikes)]
    return next(iter([*tensors, *source.model.parameters(), torch.empty(0)])).device


class _Attempts:
    """Records, and gives up as little as it must each time that the record is wrong."""

    def __init__(
        self, source: Source, experiment: Experiment, trials: list[Trial], device: Any
    ) -> None:
        self.source, self.experiment, self.trials, self.device = source, experiment, trials, device
        self.rest = Snapshot(source.names)
        scripted = (m for m in source.names if isinstance(m, torch.jit.ScriptModule))
        self.as_they_are: dict[nn.Module, str] = dict.fromkeys(scripted, "it is TorchScript")
        self.follows_sizes = True

    def best(self) -> Program | Uncapturable:
        while self.source.model not in self.as_they_are:
            try:
                program, recorder = self._record(self.trials[0].call)
                obstacles = recorder.obstacles or self._unseen_work(recorder)
                if obstacles.keys() - self.as_they_are.keys():
                    self.as_they_are |= obstacles
                    continue
                program = settle_writes(fills_as_stacks(program))
                if self._matches_the_model(program):
                    return self._with_stream_obstacle(program)
                reason = "what was recorded gives other results than it does"
            except Exception as error:  # from the model's own code, which ran well unrecorded
                first_line = str(error).partition("\n")[0]
                reason = f"recording it raised {type(error).__name__}: {first_line}"
            if not self.follows_sizes:
                return Uncapturable(reason)
            self.follows_sizes = False
        return Uncapturable(self.as_they_are[self.source.model])

    def _record(self, call: Call) -> tuple[Program, Recorder]:
        recorder, call = Recorder(self.source.model, self.follows_sizes), cloned(call)
        recorder.modules.append(self.source.model)

        def as_input(x: Any) -> Any:
            is_data = isinstance(x, Tensor | PackedSpikes)
            return recorder.new_value(x, [None] * len(x.shape)) if is_data else x

        inputs = map_leaves(as_input, call)
        recorder.add_words(leaves(call))
        shapes = [list(x.shape) for x in leaves(call) if isinstance(x, Tensor | PackedSpikes)]
        try:
            with self.experiment.running(recorder, self.as_they_are):
                result = self.source.call(call)
            outputs = map_leaves(recorder.operand, result)
        finally:
            self.rest.restore()
        if not all(isinstance(x, (Value, Formula, Tensor, *_CONSTANTS)) for x in leaves(outputs)):
            recorder.refuse("it returns something other than tensors and numbers")
        example = ", ".join(map(str, shapes))
        return Program(inputs, recorder.steps, outputs, self.device, example), recorder

    def _unseen_work(self, recorder: Recorder) -> dict[nn.Module, str]:
        """A tensor that came from nowhere is a constant only if another input gives it too."""
        if not recorder.strangers or len(self.trials) < 2:
            return {}
        again = self._record(self.trials[1].call)[1].strangers
        for (module, first), (other, second) in zip(recorder.strangers, again, strict=False):
            if module is other and not are_equal(first, second):
                return {module: "part of its work is done outside PyTorch's Python functions"}
        return {}

    def _matches_the_model(self, program: Program) -> bool:
        """Twice on each input, since a program must also leave nothing behind."""
        runner = Runner(schedule(program))
        for index, trial in 2 * list(enumerate(self.trials)):
            try:
                with self.experiment.running():
                    result = cloned(runner(cloned(trial.call)))
            except Unmet:
                if index == 0:
                    return False
                continue  # the other input takes another branch, and will get its own program
            finally:
                self.rest.restore()
            if not agree(result, trial.result):
                return False
        return True

    def _with_stream_obstacle(self, program: Program) -> Program:
        obstacle = self._stream_obstacle(program)
        if not obstacle and _firing_tests(program):  # a loop of one step looks like no loop
            for call in longer_calls(self.trials[0].call):
                with suppress(Exception):  # whatever the model raises for an input it refuses
                    obstacle = obstacle or self._stream_obstacle(self._record(call)[0])
        needs_source = bool(self.source.places)
        return replace(program, stream_obstacle=obstacle, needs_source_to_stream=needs_source)

    def _stream_obstacle(self, program: Program) -> str:
        names, stateful = self.source.names, self.source.stateful
        for module in self.as_they_are:
            if has_neurons(module) or any(part in stateful for part in module.modules()):
                return f"{names[module]} runs as it is, and has neurons"
        carried = {names[module] for module, _ in self.source.places.values()}
        for scope, count in _firing_tests(program).items():
            is_carried = any(not name or f"{scope}.".startswith(f"{name}.") for name in carried)
            if count > 1 and not is_carried:
                return f"{scope} keeps its potentials where a stream cannot reach them"
        return ""


def _firing_tests(program: Program) -> Counter[str]:
    """How often each module compares or rounds, as a hand-written neuron does once a step."""
    return Counter(step.scope for step in program.steps if step.name in _FIRING_TESTS)
