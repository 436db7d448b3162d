"""Times each contender for a piece of work, and ends the run with a table of ratios."""

import collections
import importlib
import timeit

import pytest
import torch

import machine
from uwdetect.training.memory import keep_freed_memory

CPU_SECONDS = 0.5  # at least, for each contender: a shared CPU is slow in spells
GRAPH_CALLS = 5  # calls in one CUDA graph, to hide the cost of launching it

# Otherwise a peer that allocates large tensors would pay for fresh pages in every round.
keep_freed_memory()

_seconds = collections.defaultdict(dict)
_notes = collections.defaultdict(dict)
_skipped = set()


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.cuda.empty_cache()
    # Tile sizes are chosen afresh, since an earlier choice may come from a busy GPU.
    importlib.import_module("torch._inductor.config").autotune_local_cache = False


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request, benchmark):
    torch.backends.cudnn.benchmark = (
        not benchmark.disabled
    )  # its trials can take half a GPU's memory
    # A graph can only be captured from a side stream, and autograd stays on its first stream.
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "cuda" else None):
        yield torch.device(request.param)


def _synchronised(run):
    def finish():
        run()
        torch.cuda.synchronize()

    return finish


def _as_graph(run):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(GRAPH_CALLS):
            run()
    return graph.replay


@pytest.fixture
def measure(benchmark, device):
    """`measure(work, who, run)` times `run()`. `who` is "ours" or a peer's name.

    On a GPU every contender is replayed as a CUDA graph, unless `graph` is false. `moved` is the
    fewest bytes that the work must read and write, and `operations` the fewest additions or
    multiply-adds: the floor follows from them. `note` is shown beside the time. Work of
    one round is run just once.
    """

    def time(work, who, run, *, moved=0, operations=0, note="", graph=True, rounds=20):
        calls, warm = 1, rounds > 1
        if warm or benchmark.disabled:
            run()
        if benchmark.disabled:
            return
        if warm and device.type == "cpu":
            rounds = max(rounds, int(CPU_SECONDS / timeit.timeit(run, number=1)))
        if device.type == "cuda":
            if graph:
                run()
                run, calls = _as_graph(run), GRAPH_CALLS
            run = _synchronised(run)
        work = f"{device.type}: {work}"
        benchmark.group = work
        benchmark.pedantic(run, rounds=rounds, warmup_rounds=int(warm))
        seconds = benchmark.stats.stats.min / calls
        floor = 0
        if who.startswith("ours") and (moved or operations):
            floor = machine.floor(device, moved, operations)
        benchmark.extra_info.update(
            who=who, seconds=seconds, floor=floor, note=note, machine=machine.name(device),
        )  # fmt: skip
        note = f"floor {floor * 1e3:.3f} ms {note}" if floor else note
        _seconds[work][who], _notes[work][who] = seconds, note

    return time


def pytest_runtest_logreport(report):
    if report.skipped:
        _skipped.add(report.longrepr[2].removeprefix("Skipped: "))


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter):
    result = yield
    write = terminalreporter.write_line
    terminalreporter.section("fastest round of each, and its ratio to ours")
    for work, times in _seconds.items():
        write(work)
        for who, seconds in times.items():
            ratio = f"{seconds / times['ours']:7.2f}x" if "ours" in times else ""
            write(f"    {who:<28}{seconds * 1e3:10.3f} ms {ratio}  {_notes[work][who]}")
    for reason in sorted(_skipped):
        write(f"skipped: {reason}")
    return result
