"""The module that `freeze` returns."""

import threading
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_map_only

from uwkernels.freezing.replay import Replayer, waits_for_gpu
from uwkernels.freezing.state import rest, stateful_modules
from uwkernels.ops.checks import check_tensor

_STATE_LOCK = threading.RLock()  # threads take turns at neurons that could not be made stateless


class Frozen(nn.Module):
    """Runs `graph` without gradients, at a fixed precision, and on a GPU as a CUDA graph."""

    def __init__(self, graph: fx.GraphModule, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.precision = graph, dtype  # torch.export keeps "graph" for itself
        self.stateful = stateful_modules(graph)
        self.replayer: Replayer | None = None

    @property
    def graph(self) -> fx.GraphModule:
        return self.network

    def choose_replay(self, example: Tensor) -> None:
        if example.is_cuda and not waits_for_gpu(lambda: self._run(example.clone())):
            self.replayer = Replayer()

    def _from_rest(self, x: Tensor) -> Any:
        if not self.stateful:
            return self.network(x)
        with _STATE_LOCK:
            rest(self.stateful)
            return self.network(x)

    def _run(self, x: Tensor) -> Any:
        half = self.precision != torch.float32
        autocast = torch.autocast(x.device.type, self.precision if half else None, half, False)
        with torch.no_grad(), autocast:
            outputs = self._from_rest(x)
        if not half:
            return outputs
        return tree_map_only(Tensor, lambda y: y.float() if y.is_floating_point() else y, outputs)

    def forward(self, x: Tensor) -> Any:
        check_tensor("freeze", "the input", x)
        if self.replayer is None or not x.is_cuda:
            return self._run(x)
        if torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing():
            return self._run(x)
        return self.replayer(self._run, x)

    def train(self, mode: bool = True) -> Self:
        """A snapshot stays in evaluation mode, also inside a model that trains."""
        return super().train(False)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        if self.replayer is not None:
            self.replayer = Replayer()  # recordings hold the weights' old addresses
        return super()._apply(fn, recurse)
