"""The training loop of both networks."""

import itertools
import math
import os
import time
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from uwdetect.data.dataset import Dataset
from uwdetect.evaluation.metrics import Metrics, evaluate
from uwdetect.loss.targets import Targets
from uwdetect.terminal import progress_bar, stderr
from uwdetect.training.batches import ImageCache, training_batches
from uwdetect.training.run import Run
from uwdetect.training.schedule import Schedule
from uwdetect.training.state import COLUMNS
from uwdetect.training.trainer import SETTLING_BATCHES, Trainer

MAX_WORKERS = 8
GPU_STEPS_BETWEEN_CHECKS = 50


def train(trainer: Trainer, cache: ImageCache, val: Dataset, run: Run) -> Metrics | None:
    """Trains to the end of the run. Returns the best checkpoint's metrics, if it measured them."""
    state, config, team = trainer.state, trainer.config, trainer.team
    schedule = Schedule(config, len(cache), state.minutes)
    batches = _batches(trainer, cache, schedule)
    check_every = GPU_STEPS_BETWEEN_CHECKS if team.device.type == "cuda" else 1
    began = time.monotonic() - 60 * state.minutes
    best, losses = None, []
    with progress_bar() as bar:
        task = bar.add_task("training", total=1)
        while schedule.progress(trainer.steps) < 1 and not state.out_of_patience():
            rate = schedule.learning_rate(trainer.steps)
            trainer.step(itertools.islice(batches, config.accumulate), rate)
            minutes = (time.monotonic() - began) / 60
            schedule.minutes = team.leaders(minutes) if config.minutes else minutes

            step = trainer.steps
            progress, epoch = schedule.progress(step), step / schedule.epoch_steps
            due = progress == 1 or step % schedule.checkpoint_steps == 0
            if due or step % check_every == 0:
                losses += trainer.check()
                status = f"epoch {math.ceil(epoch)}  loss {sum(losses[-1]):.2f}"
                bar.update(task, completed=progress, description=status)
            if due and team.leads:
                trainer.snapshot()
                metrics = evaluate(state.average, state.average.model, val, config.size)
                scores = *np.mean(losses, 0).tolist(), metrics.map50, metrics.map50_95
                row = dict(
                    zip(COLUMNS, (epoch, step, schedule.minutes, *scores, rate), strict=True)
                )
                state.history.append(row)
                run.save(state)
                best = metrics if state.best is row else best
                stderr.print("  ".join(f"{key} {round(row[key], 3)}" for key in COLUMNS[:-1]))
            if due:
                state.history = team.leaders(state.history)
                losses.clear()
    return best


def _batches(
    trainer: Trainer, cache: ImageCache, schedule: Schedule
) -> Iterator[tuple[Tensor, Targets]]:
    """This process's batches from the trainer's step on."""
    config, team = trainer.config, trainer.team
    on_gpu, workers = team.device.type == "cuda", config.workers
    if workers is None:
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(MAX_WORKERS, cores // 2) if on_gpu else 0
    # A resumed run settles its statistics on the same recent batches as an unbroken one.
    done = trainer.steps * config.accumulate
    recent, share = min(done, SETTLING_BATCHES), slice(team.rank, None, team.size)
    batches = training_batches(
        cache, config, schedule.mosaic, workers, on_gpu, done - recent, share
    )
    for images, _ in itertools.islice(batches, recent):
        trainer.remember(images)
    yield from batches
