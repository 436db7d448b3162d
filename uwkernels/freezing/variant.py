"""One way to run a frozen model, which serves the calls that make the same decisions."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from uwkernels.accelerating import swap_layers
from uwkernels.accelerating.strides import guard_strides
from uwkernels.freezing.capture import Uncapturable, capture
from uwkernels.freezing.capture.snapshot import Snapshot
from uwkernels.freezing.capture.source import Source
from uwkernels.freezing.passes.bits import pack_spikes
from uwkernels.freezing.passes.fusing import fuse
from uwkernels.freezing.passes.integers import LARGEST_WEIGHT, quantise
from uwkernels.freezing.passes.repeats import compute_once
from uwkernels.freezing.passes.scheduling import drop_unused, schedule
from uwkernels.freezing.passes.stacks import restack
from uwkernels.freezing.program.steps import Call, Program
from uwkernels.freezing.program.trees import map_leaves
from uwkernels.freezing.runtime.replay import Replayer, can_record
from uwkernels.freezing.runtime.runner import Runner
from uwkernels.freezing.runtime.streaming import StreamState

# The dtype of everything but integer weights.
PRECISIONS = {
    "fp32": torch.float32,
    "int8": torch.float32,
    "int5": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def optimise(program: Program, precision: str) -> Program:
    fuse_for_precision = functools.partial(fuse, has_integer_weights=precision in LARGEST_WEIGHT)
    for rewrite in (restack, fuse_for_precision, compute_once, pack_spikes):
        program = rewrite(drop_unused(program))
    program = drop_unused(program)
    return schedule(quantise(program, precision) if precision in LARGEST_WEIGHT else program)


class Variant:
    """`program` is None where the whole model runs as it is, for the `reason` given."""

    def __init__(
        self, program: Program | None, precision: str, source: Source | None, reason: str = ""
    ) -> None:
        self.program, self.reason = program, reason
        self._source, self._dtype = source, PRECISIONS[precision]
        self.runner = None if program is None else Runner(program, self._dtype)
        self.replayer = None
        if program is not None and program.device.type == "cuda" and can_record(program):
            self.replayer = Replayer(self.run, program.device)
        # The modules that run as they are. They keep state, so threads take turns at them.
        self._modules = [] if source is None else _modules_run_by(program, source)
        if source is not None:
            with source.lock:
                for module in self._modules:
                    if not isinstance(module, torch.jit.ScriptModule):
                        swap_layers(module)
                        guard_strides(module)

    @classmethod
    def of(cls, source: Source, call: Call, precision: str) -> "Variant":
        captured = capture(source, call)
        if isinstance(captured, Uncapturable):
            return cls(None, precision, source, captured.reason)
        with torch.inference_mode(False), torch.no_grad():
            return cls(optimise(captured, precision), precision, source)

    def run(self, call: Call, state: StreamState | None = None) -> Any:
        """Raises `Unmet` for a call that it does not serve."""
        if self._source is None or not self._modules:
            return self._at_its_precision(call, state)
        with self._source.lock:
            rest = Snapshot(part for module in self._modules for part in module.modules())
            try:
                return self._at_its_precision(call, state)
            finally:
                rest.restore()

    def _at_its_precision(self, call: Call, state: StreamState | None) -> Any:
        half = self._dtype != torch.float32
        on_gpu = half or (self.program is not None and self.program.device.type == "cuda")
        autocast = torch.autocast(
            "cuda" if on_gpu else "cpu", self._dtype if half else None, half, cache_enabled=False
        )
        with torch.no_grad(), autocast:
            if self.runner is not None:
                outputs = self.runner(call, state)
            else:
                assert self._source is not None
                outputs = self._source.model(*call.args, **call.kwargs)
        return map_leaves(_widened, outputs) if half else outputs


def _modules_run_by(program: Program | None, source: Source) -> list[nn.Module]:
    if program is None:
        return [source.model]
    return [step.args[0].module for step in program.steps if step.op == "module"]


def _widened(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x.is_floating_point() else x
