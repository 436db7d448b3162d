"""One step of training, and what it changes."""

import math
from collections import deque
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.checkpoint import first_non_finite
from uwdetect.errors import TrainingDiverged
from uwdetect.loss.detection import TERMS
from uwdetect.loss.targets import Targets
from uwdetect.networks.devices import to_input
from uwdetect.training.average import WeightAverage, settle_statistics
from uwdetect.training.optimizer import Optimizer
from uwdetect.training.state import State
from uwdetect.training.team import Team, synchronize_norms

MAX_GRADIENT_NORM = 10.0
SETTLING_BATCHES = 16


class Trainer:
    """Moves a state's network, its average and its optimiser forward."""

    def __init__(self, state: State, team: Team) -> None:
        self.state, self.config, self.team, self.device = state, state.config, team, team.device
        self.network = state.network.to(self.device).train()
        averaged = state.average.to(self.device).eval()
        self.average = WeightAverage(averaged, self.network, self.config.ema)
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.steps = state.step
        self.recent: deque[Tensor] = deque(maxlen=SETTLING_BATCHES)
        self.unchecked: list[Tensor] = []

        # The YOLO recipes' SGD rates are for a loss summed over the step's images.
        # DDP averages the gradients of what are parts of one sum.
        summed = self.config.optimizer == "sgd"
        self.gain = team.size * (self.config.batch if summed else 1 / self.config.accumulate)
        on_gpu, self.amp = self.device.type == "cuda", self.config.amp
        if self.amp is None:
            self.amp = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        self.optimizer = Optimizer(self.network, self.config, state.optimizer, self.amp)

        self.forward: Any = self.network.model
        if self.config.sync_norm and team.size > 1:
            synchronize_norms(self.network)
        elif on_gpu:
            self.forward = self._recorded()
        if team.size > 1:
            self.forward = nn.parallel.DistributedDataParallel(self.forward)
        # A recording's gradients are overwritten by its next replay, so sums need their own place.
        self.keep_gradients = self.config.accumulate > 1
        for weight in self.weights if self.keep_gradients else ():
            weight.grad = torch.zeros_like(weight)

    def _recorded(self) -> Any:
        """The model as a CUDA graph: launching its kernels takes longer than running them."""
        # Recording leaves the gradients on a stream of their own, which autograd waits for.
        torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
        images, (width, height) = self.config.batch // self.team.size, self.config.canvas
        sample = to_input(torch.zeros(images, height, width, 3, dtype=torch.uint8), self.device)
        with self._autocast():
            # The wrapper takes the recording, so that the model itself stays as it is.
            return torch.cuda.make_graphed_callables(nn.Sequential(self.network.model), (sample,))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, bool(self.amp), cache_enabled=False)

    def remember(self, images: Tensor) -> Tensor:
        """Keeps a batch for `settle`, and returns it on the device."""
        self.recent.append(images.to(self.device, non_blocking=True))
        return self.recent[-1]

    def step(self, batches: Iterable[tuple[Tensor, Targets]], learning_rate: float) -> None:
        """Learns from `accumulate` batches, without waiting for a GPU."""
        self.network.zero_grad(set_to_none=not self.keep_gradients)
        parts = []
        for count, (images, targets) in enumerate(batches, 1):
            more = self.team.size > 1 and count < self.config.accumulate
            with self.forward.no_sync() if more else nullcontext():
                with self._autocast():
                    maps = self.forward(to_input(self.remember(images), self.device))
                terms = self.network.loss(maps, targets.to(self.device), self.team.total)
                (terms.sum() * self.gain).backward()
            parts.append(terms.detach())
        gradients = nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)
        self.unchecked.append(torch.cat([torch.stack(parts).mean(0), gradients[None]]))

        self.optimizer.step(learning_rate)
        self.average.update(self.steps)
        self.steps += 1

    def check(self) -> list[list[float]]:
        """The loss's terms at each step since the last check, if they were all finite."""
        rows = self.team.total(torch.stack(self.unchecked)).tolist()
        self.unchecked.clear()
        names = (*(f"the {term} loss" for term in TERMS), "a gradient")
        for step, row in enumerate(rows, self.steps - len(rows) + 1):
            for name, value in zip(names, row, strict=True):
                if not math.isfinite(value):
                    raise _diverged(name, step)
        # A neuron fed NaN is merely silent, so a finite loss says nothing about the weights.
        if not nn.utils.get_total_norm(self.weights).isfinite():
            raise _diverged("a weight", self.steps)
        return [row[:-1] for row in rows]

    def settle(self, batches: int = SETTLING_BATCHES) -> None:
        """Gives the average the statistics that go with it, from the latest batches."""
        averaged, latest = self.state.average, list(self.recent)[-batches:]
        averaged.loss.load_state_dict(self.network.loss.state_dict())
        settle_statistics(averaged.model, (to_input(batch, self.device) for batch in latest))
        if name := first_non_finite(averaged):
            raise _diverged(name, self.steps)

    def snapshot(self, minutes: float) -> None:
        """Brings the state up to date."""
        if name := first_non_finite(self.network):
            raise _diverged(name, self.steps)
        self.state.step, self.state.minutes = self.steps, minutes
        self.state.optimizer = self.optimizer.tensors()


def _diverged(what: str, step: int) -> TrainingDiverged:
    return TrainingDiverged(f"training stopped at step {step}: {what} is not finite")
