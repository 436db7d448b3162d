"""Model and training options, checked when they are made."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from uwdetect.errors import InputError

DEFAULT_SIZE = 320
DEFAULT_EPOCHS = 50
MAX_SIZE = 4096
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


@dataclass(frozen=True)
class SUYOLOConfig:
    name: ClassVar[str] = "suyolo"
    width: float = 1.0
    time_steps: int = 4
    readout: str = "potential"
    denoise: bool = True

    def __post_init__(self) -> None:
        _check_positive(self, "width", "time_steps")
        require(self.readout in ("potential", "mean"), "readout", "potential or mean", self.readout)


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
    known = [field.name for field in fields(MODELS[name])]
    for option in options:
        if option not in known:
            raise InputError(f"{name} has no option {option!r}; it has {', '.join(known)}")
    return MODELS[name](**options)


@dataclass(frozen=True)
class TrainConfig:
    """A run ends at `epochs` or `minutes`, whichever comes first; given neither, at 50 epochs."""

    epochs: int | None = None
    minutes: float | None = None
    size: int = DEFAULT_SIZE
    batch: int = 16
    lr: float = 5e-3
    weight_decay: float = 0.05
    mosaic: float = 0.85  # the fraction of the run, from its start, that trains on mosaics
    val_every: int | None = None  # epochs; by default the fewest that make 300 steps
    workers: int | None = None  # by default none on a CPU, where the model needs the cores
    cache_gb: float = 4.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_size(self.size)
        _check_positive(self, "epochs", "minutes", "batch", "lr", "val_every")
        for name in ("weight_decay", "workers", "cache_gb"):
            value = getattr(self, name)
            require(value is None or value >= 0, name, "0 or more", value)
        require(0 <= self.mosaic <= 1, "mosaic", "from 0 to 1", self.mosaic)
        require(0 <= self.seed < 2**63, "seed", "from 0 to 2^63 - 1", self.seed)
