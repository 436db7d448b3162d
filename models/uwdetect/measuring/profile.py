"""A detector's parameters, measured latency and estimated energy."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from uwdetect.data.scenes import make_scene
from uwdetect.detector import Detector
from uwdetect.measuring.timing import latency
from uwdetect.prediction.options import DetectOptions
from uwdetect.prediction.sources import Source, expand, prepare_or_raise
from uwdetect.running.pytorch import as_input
from uwkernels.energy import energy


def describe(detector: Detector, sources: Sequence[Source], most: int, size: int | None) -> str:
    """The report on up to `most` images, spread evenly over `sources` or else generated."""
    options = DetectOptions(size=detector.size if size is None else size)
    model = detector.module()
    items = [item for source in sources for item in expand(source)]
    items = items[:: max(1, len(items) // most)] or _scenes(most)
    prepared = itertools.islice(prepare_or_raise(items, options), most)
    inputs = [as_input([item], detector.device) for item in prepared]

    shapes = ", ".join(sorted({f"{x.shape[3]}x{x.shape[2]}" for x in inputs}))
    origin = "" if sources else " (generated; give your own for their firing rates)"
    lines = [f"images      {len(inputs)} at {shapes}{origin}"]
    if detector.is_portable:
        lines = ["Parameters and energy need the checkpoint, not a frozen file.", "", *lines]
    else:
        network = detector.network.model
        table = ["Mean for one image:", str(energy(network, inputs)), ""]
        lines = [*table, f"parameters  {sum(p.numel() for p in network.parameters()):,}", *lines]
    on_cpu = detector.device.type == "cpu"
    where = f"{torch.get_num_threads()} CPU thread(s)" if on_cpu else detector.device
    seconds = latency(model, inputs)
    how = f"the frozen network alone, {detector.precision}, {where}"
    return "\n".join([*lines, f"latency     {seconds * 1e3:.2f} ms an image, measured: {how}"])


def _scenes(count: int) -> list[Source]:
    random = np.random.default_rng(0)
    return [make_scene(random)[0] for _ in range(count)]
