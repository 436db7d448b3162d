"""Model and training options, checked when they are made."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from uwdetect.errors import InputError

DEFAULT_SIZE = 320
DEFAULT_EPOCHS = 50
MAX_SIZE, MAX_WIDTH, MAX_TIME_STEPS = 4096, 4, 64
NMS_IOU = 0.6

# WaveDet's ablation (Table 7): each row adds the next part to the row before it.
ROWS = ("A", "B", "C", "D", "E")
PARTS = ("slide_loss", "csgpa", "emwfpn", "orwnet")


def require(holds: bool, name: str, expected: str, got: object) -> None:
    if not holds:
        raise InputError(f"{name} must be {expected}, got {got!r}")


def check_size(size: int) -> None:
    valid = isinstance(size, int) and 64 <= size <= MAX_SIZE and size % 32 == 0
    require(valid, "size", f"a multiple of 32 from 64 to {MAX_SIZE}", size)


def _check_positive(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or 0 < value < math.inf, name, "greater than 0", value)


def _check_whole(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or isinstance(value, int), name, "a whole number", value)


def check_options(owner: str, config: Any, options: Iterable[str]) -> None:
    """That each of `options` is a field of the data class `config`."""
    known = [field.name for field in fields(config)]
    for option in options:
        if option not in known:
            raise InputError(f"{owner} has no option {option!r}; it has {', '.join(known)}")


def _check_range(config: object, highest: float, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        expected = "0 or more" if highest == math.inf else f"from 0 to {highest}"
        require(
            value is None or (0 <= value <= highest and value < math.inf), name, expected, value
        )


def _check_choice(config: object, name: str, *choices: object) -> None:
    value = getattr(config, name)
    require(value in choices, name, " or ".join(map(str, choices)), value)


@dataclass(frozen=True)
class SUYOLOConfig:
    name: ClassVar[str] = "suyolo"
    width: float = 1.0
    time_steps: int = 4
    readout: str = "potential"
    denoise: bool | str = True  # or a filter in the denoiser's place
    norm: str = "sebn"
    pool_first: bool = True

    def __post_init__(self) -> None:
        _check_positive(self, "width", "time_steps")
        _check_whole(self, "time_steps")
        _check_range(self, MAX_WIDTH, "width")
        _check_range(self, MAX_TIME_STEPS, "time_steps")
        _check_choice(self, "readout", "potential", "mean")
        _check_choice(self, "denoise", True, False, "mean", "gaussian")
        _check_choice(self, "norm", "sebn", "bn", "tdbn", "tebn")


@dataclass(frozen=True)
class WaveDetConfig:
    name: ClassVar[str] = "wavedet"
    slide_loss: bool = True
    csgpa: bool = True
    emwfpn: bool = True
    orwnet: bool = True


ModelConfig = SUYOLOConfig | WaveDetConfig
MODELS: dict[str, type[ModelConfig]] = {"suyolo": SUYOLOConfig, "wavedet": WaveDetConfig}


def model_config(name: str, **options: Any) -> ModelConfig:
    """The configuration of the model `name`. WaveDet's `row` sets the parts not given."""
    require(name in MODELS, "the model", " or ".join(MODELS), name)
    if name == "wavedet" and "row" in options:
        row = str(options.pop("row")).upper()
        require(row in ROWS, "row", "a letter from A to E", row)
        options = {part: i < ROWS.index(row) for i, part in enumerate(PARTS)} | options
    check_options(name, MODELS[name], options)
    return MODELS[name](**options)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How far training images are changed at random. Each strength counts in both directions."""

    scale: tuple[float, float] = (0.6, 1.5)  # the smallest and largest factor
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
        _check_range(self, 1, "translate", "hsv_h", "hsv_s", "hsv_v", "fliplr", "flipud")
        _check_range(self, 180, "degrees")
        _check_range(self, 30, "shear")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Augmentation):
    """A run ends at `epochs` or `minutes`, whichever comes first; given neither, at 50 epochs."""

    epochs: int | None = None
    minutes: float | None = None
    size: int = DEFAULT_SIZE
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
        counts = "epochs", "patience", "batch", "accumulate", "val_every"
        _check_whole(self, *counts, "workers", "seed")
        _check_positive(self, *counts, "minutes", "lr")
        _check_range(self, math.inf, "weight_decay", "warmup", "workers", "cache_gb")
        _check_range(self, 1, "mosaic", "balance", "final_lr", "ema")
        _check_choice(self, "optimizer", "adamw", "sgd")
        _check_choice(self, "schedule", "linear", "cosine")
        require(0 <= self.momentum < 1, "momentum", "from 0 to less than 1", self.momentum)
        require(0 <= self.seed < 2**63, "seed", "from 0 to 2^63 - 1", self.seed)
