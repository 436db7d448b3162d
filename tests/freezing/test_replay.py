"""What replaying must get right, with a stand-in for CUDA graphs that overwrites as they do."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from torch import nn as tnn

from programs import assert_equal
from uwkernels import freeze, nn
from uwkernels.freezing.program.steps import Call
from uwkernels.freezing.runtime.replay import Replayer, can_record


@dataclass
class Result:
    doubled: torch.Tensor


class Graphs:
    """Records the one computation that `run` does."""

    def __init__(self):
        self.recording, self.count = None, 0

    @contextlib.contextmanager
    def record(self, graph, *options, **keywords):
        assert self.recording is None, "two recordings at once"
        self.recording, self.count = graph, self.count + 1
        time.sleep(0.01)  # so that another thread gets its chance
        yield
        self.recording = None

    def run(self, call):
        (x,) = call.args
        result = 2 * x
        if (graph := self.recording) is not None and not hasattr(graph, "is_recorded"):
            graph.is_recorded, graph.replay = True, lambda: torch.mul(x, 2, out=result)
        return Result(result)


@pytest.fixture
def graphs(monkeypatch):
    graphs = Graphs()
    for name in ("Stream", "Event", "stream", "current_stream", "device"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: mock.Mock(spec=["pool", "replay"]))
    monkeypatch.setattr(torch.cuda, "graph", graphs.record)
    return graphs


def test_a_replay_leaves_earlier_results_alone(graphs):
    replayer = Replayer(graphs.run, torch.device("cpu"))
    inputs = [torch.full((3,), float(value)) for value in range(4)]
    results = [replayer(Call((x,), {})) for x in inputs]
    assert graphs.count == 1
    assert_equal([result.doubled for result in results], [2 * x for x in inputs])


def test_threads_record_one_at_a_time(graphs):
    def serve(value):
        x, replayer = torch.full((3,), value), Replayer(graphs.run, torch.device("cpu"))
        for _ in range(2):
            replayer(Call((x,), {}))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))
    assert graphs.count == 4


class Searching(tnn.Module):
    def forward(self, x):
        return x[x > 0]


def test_hooks_and_waits_for_the_host_are_never_recorded():
    model, x = tnn.Sequential(nn.IF()), torch.ones(2, 3)
    assert can_record(freeze(model, x).program)
    assert not can_record(freeze(Searching(), x).program)
    model[0].register_forward_hook(lambda *_: None)
    assert not can_record(freeze(model, x).program)
