"""Running a model's copy with stand-ins for the layers that we know, and perhaps a recorder."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uwkernels.freezing.capture.hooks import Hook, HookCall
from uwkernels.freezing.capture.jelly_ops import JellyOps
from uwkernels.freezing.capture.recorder import Recorder, name_of
from uwkernels.freezing.capture.snapshot import Snapshot
from uwkernels.freezing.capture.stand_ins import FOR_OPS
from uwkernels.freezing.program.functions import OP_OF, kind_of
from uwkernels.freezing.program.layer import Slot
from uwkernels.freezing.program.steps import Step
from uwkernels.freezing.program.trees import leaves, map_leaves, outline
from uwkernels.freezing.runtime.operations import OPERATIONS, Unmet
from uwkernels.freezing.runtime.runner import describe
from uwkernels.ops import PackedSpikes
from uwkernels.ops.library import interception, without_interception


class _SameDraws(TorchFunctionMode):
    """Gives each run the random numbers of the first, and leaves the generators to go on."""

    def __init__(self) -> None:
        super().__init__()
        self.drawn: dict[tuple[Any, ...], Tensor] = {}
        self.count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if kind_of(OP_OF.get(func, "")) != "random":
            return result
        if "dropout" in name_of(func) and result is args[0]:
            return result
        self.count += 1
        key = self.count, result.shape, result.dtype
        return result.copy_(self.drawn.setdefault(key, result.clone()))


@dataclass(eq=False)
class ModuleCall:
    """The step that runs a module as it is."""

    module: nn.Module
    reason: str
    form: Any = None  # of the result that the later steps were recorded on

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = type(self.module)._call_impl(self.module, *args, **kwargs)
        form = outline(result, lambda leaf: leaf is None or describe(leaf))
        if self.form is None:
            self.form = form
        if form != self.form:
            raise Unmet
        return result


class Experiment:
    """Within `running()`, the model's modules and our ops report here, in this thread."""

    def __init__(self, names: Mapping[nn.Module, str], stand_ins: Mapping[nn.Module, Any]) -> None:
        self._names, self._stand_ins = names, stand_ins
        self._draws = _SameDraws()
        self._recorder: Recorder | None = None
        self._as_they_are: Mapping[nn.Module, str] = {}
        self._slots: Counter[str] = Counter()
        self.calls: Counter[nn.Module] = Counter()  # in the latest run

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Sets methods on the copy's own module objects, so that no other model is touched."""
        added = [(m, "_call_impl", partial(self._call_module, m)) for m in self._names]
        added += [(m, "forward", partial(self._forward, m)) for m in self._stand_ins]
        replaced = [(vars(module), name, vars(module).get(name)) for module, name, _ in added]
        for module, name, method in added:
            vars(module)[name] = method
        try:
            yield
        finally:
            for attributes, name, earlier in replaced:
                del attributes[name]
                attributes.update({} if earlier is None else {name: earlier})

    @contextmanager
    def running(
        self, recorder: Recorder | None = None, as_they_are: Mapping[nn.Module, str] | None = None
    ) -> Iterator[None]:
        self._recorder, self._as_they_are = recorder, as_they_are or {}
        self._draws.count = 0
        self._slots.clear()
        self.calls.clear()
        with ExitStack() as stack:
            stack.callback(setattr, interception, "handler", interception.handler)
            interception.handler = self
            stack.enter_context(self._draws)
            if recorder is not None:
                stack.enter_context(recorder)
            stack.enter_context(JellyOps())
            yield

    def stands_in_for(self, module: nn.Module) -> bool:
        return module in self._stand_ins

    @property
    def _recording(self) -> Recorder | None:
        return None if self._recorder is None or self._recorder.is_paused else self._recorder

    def call_op(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """One of our own functions."""
        stand_in = FOR_OPS.get(function.__name__)
        if stand_in and (result := stand_in(*args, **kwargs)) is not NotImplemented:
            return result
        recorder, op = self._recording, f"ops.{function.__name__}"
        # What it calls is its own affair.
        with without_interception(), torch._C.DisableTorchFunction():
            if recorder is None:
                return function(*args, **kwargs)
            if op == "ops.fire":
                kwargs = kwargs | {"slot": self._slot(recorder, args[1])}
            with recorder.paused():
                return recorder.call(op if op in OPERATIONS else "python", function, args, kwargs)

    def _slot(self, recorder: Recorder, potential: Any) -> Slot:
        """A neuron that goes on from its own potentials keeps its slot."""
        resumes = not recorder.depends_on_inputs(potential)
        self._slots[recorder.scope] += resumes
        count = self._slots[recorder.scope]
        return Slot(recorder.scope + (f" #{count}" if count > 1 else ""), resumes)

    def _forward(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        is_plain = len(given) == 1 and isinstance(given[0], Tensor)
        result = self._stand_ins[module](given[0]) if is_plain else NotImplemented
        return type(module).forward(module, *args, **kwargs) if result is NotImplemented else result

    def _call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        self.calls[module] += 1
        recorder = self._recording
        if recorder is None:
            return type(module)._call_impl(module, *args, **kwargs)
        with recorder.paused():
            recorder.note_strangers((args, kwargs))
        outer, recorder.scope = recorder.scope, self._names[module] or type(module).__name__
        try:
            if module in self._as_they_are:
                return self._call_as_it_is(recorder, module, args, kwargs)
            recorder.modules.append(module)
            try:
                result = type(module)._call_impl(module, *args, **kwargs)
                with recorder.paused():
                    recorder.note_strangers(result)
                return result
            finally:
                recorder.modules.pop()
        finally:
            recorder.scope = outer

    def _call_as_it_is(self, recorder: Recorder, module: nn.Module, args: Any, kwargs: Any) -> Any:
        with recorder.paused():
            call = ModuleCall(module, self._as_they_are[module])
            result = recorder.call("module", call, args, kwargs)
            if not all(x is None or isinstance(x, Tensor | PackedSpikes) for x in leaves(result)):
                recorder.refuse(
                    f"{recorder.scope} must run as it is, and gives it more than tensors"
                )
            return result

    def call_hook(self, hook: Hook, module: nn.Module, args: Any) -> Any:
        """What a hook computes is recorded. If it records anything itself, each call calls it."""
        recorder = self._recording
        if recorder is None:
            return hook.isolated(module, *args)
        with recorder.paused():
            model, footprint = Snapshot(self._names), hook.footprint()
            attributes = vars(module) | module._buffers | dict(vars(module).get("_memories", {}))
            held = {
                name: x
                for name, x in attributes.items()
                if isinstance(x, Tensor) and recorder.depends_on_inputs(x)
            }
            seen = map_leaves(recorder.operand, (args, held))
        first, obstacles = len(recorder.steps), dict(recorder.obstacles)
        result = hook.isolated(module, *args)
        with recorder.paused():
            is_part_of_the_model = bool(model.changes())
        writes = any(step.writes for step in recorder.steps[first:])
        only_watches = result is None and not writes and not is_part_of_the_model
        if only_watches:  # so whatever it decided or took out of a tensor changes nothing
            recorder.forget_expectations(first)
            recorder.obstacles = obstacles
        if not is_part_of_the_model and (only_watches or hook.footprint() != footprint):
            if writes:
                recorder.refuse("it has a hook that both records and writes into a tensor")
            recorder.steps.append(
                Step("hook", (HookCall(hook, module), *seen), scope=recorder.scope)
            )
        return result
