"""What this machine can do at best, measured here, and so the floor of a piece of work."""

import functools
import itertools
import re
import timeit
from pathlib import Path

import torch

from uwkernels.backends import default_isa
from workloads import working_dtype


def name(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else 'CPU'}, {torch.get_num_threads()} threads, {default_isa()}"


def _fastest(run, device):
    calls = 10 if device.type == "cuda" else 1

    def finish():
        for _ in range(calls):
            run()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return min(timeit.repeat(finish, number=1, repeat=20)) / calls


@functools.cache
def _operations_per_second(device):
    size = 4096 if device.type == "cuda" else 1024
    x = torch.rand(size, size, device=device, dtype=working_dtype(device))
    with torch.no_grad():
        weight = x[:256, :256, None, None].repeat(1, 1, 3, 3)
        maps = x[:, :256].reshape(-1, 32, 32, 256).repeat(16, 1, 1, 1).permute(0, 3, 1, 2)
        conv = functools.partial(torch.conv2d, maps, weight)
        by_conv = conv().numel() * weight[0].numel() / _fastest(conv, device)
        return max(by_conv, size**3 / _fastest(lambda: x @ x, device))


def floor(device, moved, operations):
    """Seconds to copy so many bytes, or for so many of a large product's multiply-adds."""
    # A CPU's caches make small copies faster; a GPU's small copies only show its launch time.
    source = torch.ones(2**27 if device.type == "cuda" else moved // 8 + 1, device=device)
    target = torch.empty_like(source)
    copy = _fastest(lambda: torch.neg(source, out=target), device) * moved / (2 * source.nbytes)
    return max(copy, operations / _operations_per_second(device))


def spike_operations(device, dense, rate):
    """A CPU adds what spikes select, or six rows for 32 bits. Tensor cores multiply everything."""
    return dense if device.type == "cuda" else dense * min(rate, 6 / 32)


def peak_bytes(run, device):
    """The most memory that tensors hold during `run`. On a CPU, only those that it makes."""
    run()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        run()
        return torch.cuda.max_memory_allocated()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(changes, initial=0))
