"""Replaying a frozen model as a CUDA graph: one launch in the place of dozens."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_MOST_SHAPES = 8


def waits_for_gpu(run: Callable[[], Any]) -> bool:
    """Whether `run` makes the host wait for the GPU, which a CUDA graph cannot record."""
    run()  # the first call compiles
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


class _Recording:
    def __init__(self, run: Callable[[Tensor], Any], x: Tensor, pool: Any) -> None:
        self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run(self.x)  # libraries set themselves up for each thread and stream, and cannot later
        with torch.cuda.graph(self.graph, pool, stream, capture_error_mode="thread_local"):
            self.outputs = run(self.x)

    def __call__(self, x: Tensor) -> Any:
        self.x.copy_(x)
        self.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self.outputs)


class Replayer:
    """Records an input shape the second time that it comes, and keeps the most recent ones."""

    def __init__(self) -> None:
        self._recordings: dict[Any, _Recording | None] = {}
        self._lock = threading.Lock()
        self._finished = torch.cuda.Event()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Replayer, ()  # a copy makes its own recordings

    def __call__(self, run: Callable[[Tensor], Any], x: Tensor) -> Any:
        key = (x.shape, x.dtype, x.device)
        with self._lock, torch.cuda.device(x.device), torch.inference_mode(False), torch.no_grad():
            if key not in self._recordings:
                outputs = run(x)
                self._recordings[key] = None
                if len(self._recordings) > _MOST_SHAPES:
                    del self._recordings[next(iter(self._recordings))]
                return outputs
            # Recordings share their memory, so one must end before the next starts on any stream.
            pool = next((r.graph.pool() for r in self._recordings.values() if r), None)
            recording = self._recordings.pop(key) or _Recording(run, x, pool)
            self._recordings[key] = recording
            self._finished.wait()
            outputs = recording(x)
            self._finished.record()
            return outputs
