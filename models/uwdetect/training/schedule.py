"""How far a run has come, by steps or by the clock, and what follows from that."""

import math

from uwdetect.training.config import DEFAULT_EPOCHS, TrainConfig

WARMUP_STEPS, WARMUP_FRACTION = 100, 0.1  # whichever is shorter
STEPS_BETWEEN_CHECKPOINTS = 300


class Schedule:
    """The loop keeps `minutes` up to date, so that all of a run's processes see one clock."""

    def __init__(self, config: TrainConfig, images: int, minutes: float = 0.0) -> None:
        self.config, self.minutes = config, minutes
        self.epoch_steps = math.ceil(images / (config.batch * config.accumulate))
        epochs = config.epochs or (math.inf if config.minutes else DEFAULT_EPOCHS)
        self.steps = epochs * self.epoch_steps
        self.checkpoint_steps = self.epoch_steps * (
            config.val_every or math.ceil(STEPS_BETWEEN_CHECKPOINTS / self.epoch_steps)
        )

    def progress(self, step: int) -> float:
        """From 0 to 1, after `step` steps."""
        return min(1.0, max(step / self.steps, self.minutes / (self.config.minutes or math.inf)))

    def learning_rate(self, step: int) -> float:
        """A linear rise, times a fall over the whole run."""
        config, progress = self.config, self.progress(step)
        if config.warmup is None:
            rise = max((step + 1) / WARMUP_STEPS, progress / WARMUP_FRACTION)
        else:
            rise = (step + 1) / max(1, config.warmup * self.epoch_steps)
        fall = progress if config.schedule == "linear" else (1 - math.cos(math.pi * progress)) / 2
        return config.lr * min(1.0, rise) * (1 - (1 - config.final_lr) * fall)

    def mosaic(self, step: int) -> bool:
        return self.progress(step) < self.config.mosaic
