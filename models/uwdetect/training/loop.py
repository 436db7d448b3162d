"""The training loop of both networks."""

import itertools
import math
import os
import time
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from uwdetect.common.stopping import StopRequest
from uwdetect.common.terminal import progress_bar, stderr
from uwdetect.data.dataset import Dataset
from uwdetect.evaluation.metrics import Metrics
from uwdetect.loss.targets import Targets
from uwdetect.training.batches import ImageCache, training_batches
from uwdetect.training.run import Run
from uwdetect.training.schedule import Schedule
from uwdetect.training.state import COLUMNS
from uwdetect.training.trainer import SETTLING_BATCHES, Trainer

MAX_WORKERS = 8
GPU_STEPS_BETWEEN_CHECKS = 50
SECONDS_BETWEEN_SAVES = 120  # the most work that a crash loses
SECONDS_BETWEEN_LINES = 30  # of progress, where there is no terminal to draw a bar in
SETTLING_BATCHES_AT_A_STOP = 4  # few, since whoever sent SIGTERM will not wait long


class Loop:
    """Trains to the end of a run, or until a stop is requested."""

    def __init__(self, trainer: Trainer, cache: ImageCache, val: Dataset, run: Run) -> None:
        self.trainer, self.cache, self.val, self.run = trainer, cache, val, run
        self.state, self.config, self.team = trainer.state, trainer.config, trainer.team
        self.schedule = Schedule(self.config, len(cache), self.state.minutes)
        self.best: Metrics | None = None  # the best checkpoint's, if this loop measured them
        self._rate = self.schedule.learning_rate(max(0, trainer.steps - 1))  # of the last step
        self._saved_at = time.monotonic()
        self._began = self._saved_at - 60 * self.state.minutes
        self._printed_at = -math.inf

    def train(self, stop: StopRequest) -> None:
        batches = self._batches()
        with progress_bar() as bar:
            task = bar.add_task("training", total=1)
            while not self.team.any(stop.requested):
                if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                    self._save_progress()
                if self._validation_is_due():
                    self._validate(stop)
                elif self._progress == 1 or self.state.out_of_patience():
                    return
                else:
                    self._advance(batches, stop)
                    bar.update(task, completed=self._progress, description=self._status())
                    if bar.disable:
                        self._print_progress()
        stop.request()  # another process of the team may have had the signal
        self._save_progress()
        if self.team.leads and self.state.step > self.state.validated_step:
            self.trainer.settle(SETTLING_BATCHES_AT_A_STOP)
            self.run.save_last(self.state)
        self.team.leaders(None)  # torchrun ends every process once one has ended

    @property
    def _progress(self) -> float:
        return self.schedule.progress(self.trainer.steps)

    @property
    def _epoch(self) -> float:
        return self.trainer.steps / self.schedule.epoch_steps

    def _advance(self, batches: Iterator[tuple[Tensor, Targets]], stop: StopRequest) -> None:
        """Takes a step, or on a GPU several, since looking at their losses waits for it."""
        for _ in range(GPU_STEPS_BETWEEN_CHECKS if self.team.device.type == "cuda" else 1):
            self._rate = self.schedule.learning_rate(self.trainer.steps)
            self.trainer.step(itertools.islice(batches, self.config.accumulate), self._rate)
            minutes = (time.monotonic() - self._began) / 60
            self.schedule.minutes = self.team.leaders(minutes) if self.config.minutes else minutes
            if self._validation_is_due() or (stop.requested and self.team.size == 1):
                break
        self.state.losses += self.trainer.check()

    def _validation_is_due(self) -> bool:
        step = self.trainer.steps
        is_checkpoint = self._progress == 1 or step % self.schedule.checkpoint_steps == 0
        return is_checkpoint and step > self.state.validated_step

    def _validate(self, stop: StopRequest) -> None:
        """Scores and saves a checkpoint. If a stop interrupts that, the resumed run does it."""
        state, metrics = self.state, None
        if self.team.leads:
            self.trainer.snapshot(self.schedule.minutes)
            self.trainer.settle()
            with stop.interruptible():
                if not stop.requested:
                    metrics = self.run.score(state.average, self.val, state)
        if metrics is not None:
            scores = *np.mean(state.losses, 0).tolist(), metrics.map50, metrics.map50_95
            values = self._epoch, state.step, state.minutes, *scores, self._rate
            row = dict(zip(COLUMNS, values, strict=True))
            state.history.append(row)
            state.losses = []
            self.run.save(state)
            self._saved_at = self._printed_at = time.monotonic()
            self.best = metrics if state.best is row else self.best
            stderr.print("  ".join(f"{key} {round(row[key], 3)}" for key in COLUMNS[:-1]))
        state.history, state.losses = self.team.leaders((state.history, state.losses))

    def _save_progress(self) -> None:
        if self.team.leads:
            self.trainer.snapshot(self.schedule.minutes)
            self.run.save_state(self.state)
        self._saved_at = time.monotonic()

    def _status(self) -> str:
        return f"epoch {math.ceil(self._epoch)}  loss {sum(self.state.losses[-1]):.2f}"

    def _print_progress(self) -> None:
        if time.monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            done = f"{self._progress:.1%} done in {self.schedule.minutes:.1f} minutes"
            stderr.print(f"{self._status()}  step {self.trainer.steps}  {done}")

    def _batches(self) -> Iterator[tuple[Tensor, Targets]]:
        """This process's batches from the trainer's step on."""
        config, team = self.config, self.team
        on_gpu, workers = team.device.type == "cuda", config.workers
        if workers is None:
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = min(MAX_WORKERS, cores // 2) if on_gpu else 0
        # A resumed run settles its statistics on the same recent batches as an unbroken one.
        done = self.trainer.steps * config.accumulate
        recent, share = min(done, SETTLING_BATCHES), slice(team.rank, None, team.size)
        batches = training_batches(
            self.cache, config, self.schedule.mosaic, workers, on_gpu, done - recent, share
        )
        for images, _ in itertools.islice(batches, recent):
            self.trainer.remember(images)
        return batches
