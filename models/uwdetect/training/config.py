"""The training options, checked when they are made."""

import math
from dataclasses import dataclass

from uwdetect.common.option_checks import (
    check_choice,
    check_positive,
    check_range,
    check_size,
    check_whole,
    require,
)

DEFAULT_SIZE = 320
DEFAULT_EPOCHS = 50


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How far training images are changed at random. Each strength counts in both directions."""

    scale: tuple[float, float] = (0.6, 1.5)  # the smallest and largest factor
    focus: float = 0.0  # the probability that a view of part of an image is put around an object
    translate: float = 0.1  # how far a lone image may slide off the canvas, as a fraction of it
    degrees: float = 0.0
    shear: float = 0.0  # degrees
    hsv_h: float = 0.015  # of the colour circle
    hsv_s: float = 0.5
    hsv_v: float = 0.35
    fliplr: float = 0.5  # a probability
    flipud: float = 0.0

    def __post_init__(self) -> None:
        pair = isinstance(self.scale, tuple | list) and len(self.scale) == 2
        valid = pair and 0 < self.scale[0] <= self.scale[1] < math.inf
        require(valid, "scale", "two positive factors, the smaller first", self.scale)
        object.__setattr__(self, "scale", tuple(self.scale))  # JSON gives a list
        check_range(self, 1, "focus", "translate", "hsv_h", "hsv_s", "hsv_v", "fliplr", "flipud")
        check_range(self, 180, "degrees")
        check_range(self, 30, "shear")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Augmentation):
    """A run ends at `epochs` or `minutes`, whichever comes first; given neither, at 50 epochs."""

    epochs: int | None = None
    minutes: float | None = None
    size: int = DEFAULT_SIZE
    crop: tuple[int, int] | None = None  # the width and height of what is trained on, if not `size`
    patience: int | None = None  # epochs without a better checkpoint that end the run early
    batch: int = 16  # images in one forward pass, over all processes
    accumulate: int = 1  # batches in one step of the optimiser
    optimizer: str = "adamw"
    lr: float = 5e-3
    momentum: float = 0.9
    weight_decay: float = 0.05
    warmup: float | None = None  # epochs; by default 100 steps, or a tenth of a shorter run
    schedule: str = "linear"
    final_lr: float = 0.02  # as a fraction of `lr`
    ema: float = 0.9999  # the weight average's highest decay
    amp: bool | None = None  # bf16 autocast; by default on a GPU that has bf16
    sync_norm: bool = False
    mosaic: float = 0.85  # the fraction of the run, from its start, that trains on mosaics
    balance: float = 0.0  # how much more often images of rare classes are drawn
    val_every: int | None = None  # epochs; by default the fewest that make 300 steps
    workers: int | None = None  # by default none on a CPU, where the model needs the cores
    cache_gb: float = 4.0
    plots: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(self.size)
        if self.crop is not None:
            is_pair = isinstance(self.crop, tuple | list) and len(self.crop) == 2
            require(is_pair, "crop", "a width and a height", self.crop)
            object.__setattr__(self, "crop", tuple(self.crop))
            for side in self.crop:
                check_size(side, "each side of crop")
        counts = "epochs", "patience", "batch", "accumulate", "val_every"
        check_whole(self, *counts, "workers", "seed")
        check_positive(self, *counts, "minutes", "lr")
        check_range(self, math.inf, "weight_decay", "warmup", "workers", "cache_gb")
        check_range(self, 1, "mosaic", "balance", "final_lr", "ema")
        check_choice(self, "optimizer", "adamw", "muon", "sgd")
        check_choice(self, "schedule", "linear", "cosine")
        require(0 <= self.momentum < 1, "momentum", "from 0 to less than 1", self.momentum)
        require(0 <= self.seed < 2**63, "seed", "from 0 to 2^63 - 1", self.seed)

    @property
    def canvas(self) -> tuple[int, int]:
        """The width and height of a training image."""
        return self.crop or (self.size, self.size)
