"""The models' options, checked when they are made."""

from dataclasses import dataclass
from typing import Any, ClassVar

from uwdetect.checks import (
    check_choice,
    check_options,
    check_positive,
    check_range,
    check_whole,
    require,
)

MAX_WIDTH, MAX_TIME_STEPS = 4, 64
NMS_IOU = 0.6

# WaveDet's ablation (Table 7): each row adds the next part to the row before it.
ROWS = ("A", "B", "C", "D", "E")
PARTS = ("slide_loss", "csgpa", "emwfpn", "orwnet")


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
        check_positive(self, "width", "time_steps")
        check_whole(self, "time_steps")
        check_range(self, MAX_WIDTH, "width")
        check_range(self, MAX_TIME_STEPS, "time_steps")
        check_choice(self, "readout", "potential", "mean")
        check_choice(self, "denoise", True, False, "mean", "gaussian")
        check_choice(self, "norm", "sebn", "bn", "tdbn", "tebn")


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
