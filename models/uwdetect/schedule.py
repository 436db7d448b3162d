"""How far a run has come, by steps or by the clock, and what follows from that."""

import math
import time
from collections.abc import Callable

from uwdetect.config import DEFAULT_EPOCHS, TrainConfig

WARMUP_STEPS, WARMUP_FRACTION = 100, 0.1  # whichever is shorter
FINAL_RATE = 0.02  # of the peak
STEPS_BETWEEN_CHECKPOINTS = 300


class Schedule:
    def __init__(
        self, config: TrainConfig, images: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.config, self.clock, self.start = config, clock, clock()
        self.epoch_steps = math.ceil(images / config.batch)
        epochs = config.epochs or (math.inf if config.minutes else DEFAULT_EPOCHS)
        self.steps = epochs * self.epoch_steps
        self.checkpoint_steps = self.epoch_steps * (
            config.val_every or math.ceil(STEPS_BETWEEN_CHECKPOINTS / self.epoch_steps)
        )

    def minutes(self) -> float:
        return (self.clock() - self.start) / 60

    def progress(self, step: int) -> float:
        """From 0 to 1, after `step` steps."""
        return min(1.0, max(step / self.steps, self.minutes() / (self.config.minutes or math.inf)))

    def learning_rate(self, step: int) -> float:
        """A linear rise, times a linear fall over the whole run."""
        progress = self.progress(step)
        rise = min(1.0, max((step + 1) / WARMUP_STEPS, progress / WARMUP_FRACTION))
        return self.config.lr * rise * (1 - (1 - FINAL_RATE) * progress)

    def mosaic(self, step: int) -> bool:
        return self.progress(step) < self.config.mosaic
