"""Replaying a program as a CUDA graph: one launch in the place of dozens."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uwkernels.freezing.program.functions import kind_of
from uwkernels.freezing.program.steps import Call, Program, Step, Value
from uwkernels.freezing.program.trees import leaves, map_leaves, outline
from uwkernels.freezing.runtime.operations import IN_PYTHON
from uwkernels.freezing.runtime.runner import describe

_MOST_SHAPES = 8
_RECORDING = threading.Lock()  # a process can record only one graph at a time


def can_record(program: Program) -> bool:
    """Not if it runs Python of the user's, which a replay would skip, or makes the host wait."""
    ends = leaves((program.inputs, program.outputs))
    are_tensors = all(leaf.dtype is not None for leaf in ends if isinstance(leaf, Value))
    return are_tensors and not any(_needs_the_host(step, program) for step in program.steps)


def _needs_the_host(step: Step, program: Program) -> bool:
    if step.op in (*IN_PYTHON, "number") or kind_of(step.op) == "waits":
        return True
    given = leaves((step.args, step.kwargs))
    if any(isinstance(x, Tensor) and x.device != program.device and x.ndim for x in given):
        return True
    if step.name in ("getitem", "setitem"):
        index = step.args[1] if isinstance(step.args[1], tuple) else (step.args[1],)
        return any(isinstance(x, list) or getattr(x, "dtype", None) == torch.bool for x in index)
    is_search = step.name == "where" and len(step.args) + len(step.kwargs) == 1
    return is_search or (step.name == "to" and not isinstance(step.args[-1], torch.dtype))


def _cloned(tree: Any) -> Any:
    return map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, tree)


class _Recording:
    def __init__(self, run: Callable[[Call], Any], call: Call, pool: Any) -> None:
        self.call, self.graph = _cloned(call), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run(
                self.call
            )  # libraries set themselves up for each thread and stream, and cannot later
        with (
            _RECORDING,
            torch.cuda.graph(self.graph, pool, stream, capture_error_mode="thread_local"),
        ):
            self.outputs = run(self.call)

    def __call__(self, call: Call) -> Any:
        for kept, given in zip(leaves(self.call), leaves(call), strict=True):
            if isinstance(kept, Tensor):
                kept.copy_(given)
        self.graph.replay()
        return _cloned(self.outputs)  # which the next replay overwrites


class Replayer:
    """Records an input shape the second time that it comes, and keeps the most recent ones.

    It belongs to one runner, whose weights' addresses its recordings hold.
    """

    def __init__(self, run: Callable[[Call], Any], device: torch.device) -> None:
        self._run, self._device = run, device
        self._recordings: dict[str, _Recording | None] = {}
        self._lock = threading.Lock()
        self._finished = torch.cuda.Event()

    def __call__(self, call: Call) -> Any:
        key = repr(
            outline(
                call,
                lambda x: (x.shape, x.dtype, x.device) if isinstance(x, Tensor) else describe(x),
            )
        )
        with (
            self._lock,
            torch.cuda.device(self._device),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            if key not in self._recordings:
                outputs = self._run(call)
                self._recordings[key] = None
                if len(self._recordings) > _MOST_SHAPES:
                    del self._recordings[next(iter(self._recordings))]
                return outputs
            # Recordings share their memory, so one must end before the next starts on any stream.
            pool = next((r.graph.pool() for r in self._recordings.values() if r), None)
            recording = self._recordings.pop(key) or _Recording(self._run, call, pool)
            self._recordings[key] = recording
            self._finished.wait()
            outputs = recording(call)
            self._finished.record()
            return outputs
