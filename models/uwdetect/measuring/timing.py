"""Measuring a network's latency."""

import statistics
import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn

TIMING_SECONDS = 2.0
WARM_UP_CALLS = 3  # a GPU compiles in the first and records a CUDA graph in the second


@torch.no_grad()
def latency(model: nn.Module, inputs: Sequence[Tensor]) -> float:
    """Seconds a call: the mean over `inputs` of each one's median."""
    medians, budget = [], TIMING_SECONDS / len(inputs)
    for x in inputs:
        times: list[float] = []
        while len(times) <= WARM_UP_CALLS or sum(times[WARM_UP_CALLS:]) < budget:
            start = time.perf_counter()
            model(x)[-1].cpu()  # waits for a GPU
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times[WARM_UP_CALLS:]))
    return statistics.mean(medians)
