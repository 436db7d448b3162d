"""The training loop of both networks."""

import copy
import math
import os
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uwdetect.average import WeightAverage, settle_statistics
from uwdetect.batches import ImageCache, Targets, training_batches
from uwdetect.checkpoint import first_non_finite
from uwdetect.config import DEFAULT_SIZE, ModelConfig, TrainConfig
from uwdetect.dataset import Dataset, load_dataset
from uwdetect.files import StrPath
from uwdetect.loss import TERMS
from uwdetect.metrics import evaluate
from uwdetect.network import Network, to_input
from uwdetect.run import Run
from uwdetect.schedule import Schedule
from uwdetect.terminal import progress_bar, stderr

MAX_GRADIENT_NORM = 10.0
SETTLING_BATCHES = 16
MAX_WORKERS = 8
GPU_STEPS_BETWEEN_CHECKS = 50


def load_split(data: StrPath, split: str) -> Dataset:
    """`load_dataset`, with a line on what it found and repaired."""
    samples = load_dataset(data, split)
    boxes = sum(len(sample.labels) for sample in samples)
    repairs = "".join(f"; {what}: {count}" for what, count in samples.repairs.items())
    stderr.print(f"{split}: {len(samples)} images, {boxes} boxes{repairs}")
    return samples


def fit(
    model: ModelConfig,
    start: Network | None,
    device: torch.device,
    data: StrPath | None,
    out: StrPath,
    **options: Any,
) -> Run:
    """Trains a copy of `start`, or a new `model`. `options` are the fields of `TrainConfig`."""
    assert data is not None
    config = TrainConfig(**{"size": DEFAULT_SIZE if start is None else start.size} | options)
    samples = load_split(data, "train")
    names = samples.names if start is None else start.names
    samples, val = samples.relabelled(names), load_split(data, "val").relabelled(names)
    if start is None:
        torch.manual_seed(config.seed)
        network = Network(model, names, config.size).to(device)
    else:
        network = copy.deepcopy(start)
        network.size = config.size
    return train(network, samples, val, config, out)


def train(network: Network, data: Dataset, val: Dataset, config: TrainConfig, out: StrPath) -> Run:
    """Trains `network` in place, and keeps its averaged weights in a new folder at `out`."""
    cache = ImageCache(data, config.size, config.cache_gb * 2**30)
    ImageCache(val, config.size, budget=0)  # finds a damaged image now, not after an epoch
    run = Run(out, config, data.source)
    stderr.print(f"training {network.config.name} on {network.device}, saving to {run.folder}")

    on_gpu = network.device.type == "cuda"
    workers = config.workers
    if workers is None:
        workers = min(MAX_WORKERS, (os.cpu_count() or 1) // 2) if on_gpu else 0
    trainer = Trainer(network, config, run)
    schedule = Schedule(config, len(data))
    batches = training_batches(cache, config, schedule.mosaic, workers, on_gpu)

    losses = []
    with progress_bar() as bar:
        task = bar.add_task("training", total=1)
        for step, (images, targets) in enumerate(batches, 1):
            trainer.step(images, targets, schedule.learning_rate(step - 1))
            progress, epoch = schedule.progress(step), step / schedule.epoch_steps
            due = progress == 1 or step % schedule.checkpoint_steps == 0
            if due or not on_gpu or step % GPU_STEPS_BETWEEN_CHECKS == 0:
                losses += trainer.check()
                status = f"epoch {math.ceil(epoch)}  loss {sum(losses[-1]):.2f}"
                bar.update(task, completed=progress, description=status)
            if due:
                averaged = trainer.snapshot()
                metrics = evaluate(averaged, averaged.model, val, config.size)
                row = {"epoch": epoch, "step": step, "minutes": schedule.minutes()}
                row.update(zip(TERMS, np.mean(losses, 0).tolist(), strict=True))
                run.record(averaged, metrics, row)
                losses.clear()
            if progress == 1:
                break
    return run


class Trainer:
    """The optimiser and the weight average of one network."""

    def __init__(self, network: Network, config: TrainConfig, run: Run) -> None:
        self.network, self.run, self.device = network.train(), run, network.device
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        # Only convolutions decay: shrinking a norm's scale would silence the neurons after it.
        groups: list[dict[str, Any]] = [
            {"params": [w for w in self.weights if w.ndim >= 4]},
            {"params": [w for w in self.weights if w.ndim < 4], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, config.lr, (0.9, 0.99), weight_decay=config.weight_decay, fused=True
        )
        self.average = WeightAverage(network.model)
        self.recent: deque[Tensor] = deque(maxlen=SETTLING_BATCHES)
        self.steps = 0
        self.unchecked: list[Tensor] = []
        self.forward: Any = network.model
        if self.device.type == "cuda":
            # Launching a step's kernels one by one takes several times as long as running them.
            # The wrapper takes the recording, so that the network can still be copied.
            # Recording leaves the gradients on a stream of their own, which autograd waits for.
            torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
            blank = torch.zeros(config.batch, config.size, config.size, 3, dtype=torch.uint8)
            with self._autocast():
                sample = (to_input(blank, self.device),)
                self.forward = torch.cuda.make_graphed_callables(
                    nn.Sequential(network.model), sample
                )

    def _autocast(self) -> torch.autocast:
        on_gpu = self.device.type == "cuda"
        return torch.autocast(self.device.type, torch.bfloat16, on_gpu, cache_enabled=False)

    def step(self, images: Tensor, targets: Targets, learning_rate: float) -> None:
        """Learns from one batch, without waiting for a GPU."""
        self.steps += 1
        images, targets = images.to(self.device, non_blocking=True), targets.to(self.device)
        self.recent.append(images)
        with self._autocast():
            maps = self.forward(to_input(images, self.device))
        terms = self.network.loss(maps, targets)
        self.optimizer.zero_grad()
        terms.sum().backward()
        gradients = nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)
        self.unchecked.append(torch.cat([terms.detach(), gradients[None]]))
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.average.update()

    def check(self) -> list[list[float]]:
        """The loss's terms at each step since the last check, if they were all finite."""
        rows = torch.stack(self.unchecked).tolist()
        self.unchecked.clear()
        names = (*(f"the {term} loss" for term in TERMS), "a gradient")
        for step, row in enumerate(rows, self.steps - len(rows) + 1):
            for name, value in zip(names, row, strict=True):
                if not math.isfinite(value):
                    raise self.run.diverged(name, step)
        # A neuron fed NaN is merely silent, so a finite loss says nothing about the weights.
        if not nn.utils.get_total_norm(self.weights).isfinite():
            raise self.run.diverged("a weight", self.steps)
        return [row[:-1] for row in rows]

    def snapshot(self) -> Network:
        """The network with averaged weights and the statistics that go with them."""
        averaged = copy.deepcopy(self.network).eval()
        averaged.model = self.average.model
        settle_statistics(averaged.model, (to_input(batch, self.device) for batch in self.recent))
        if name := first_non_finite(averaged):
            raise self.run.diverged(name, self.steps)
        return averaged
