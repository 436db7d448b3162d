"""The models' options, checked when they are made."""

from dataclasses import dataclass
from typing import Any, ClassVar

from uwdetect.common.option_checks import (
    check_choice,
    check_options,
    check_positive,
    check_range,
    check_whole,
    require,
)

MAX_WIDTH, MAX_TIME_STEPS, MAX_LEVELS = 4, 64, 7
NMS_IOU = 0.6
MAX_DETECTIONS = 10_000  # in one image, by default. No scene has more, but a conf of 0 does.
PRECISIONS = ("fp32", "fp16", "bf16", "int8", "int5")  # `freeze`'s, known here without torch
PORTABLE_KEY = "uwdetect.frozen"  # the place of a portable file's header in its metadata
BEST, LAST = "best.safetensors", "last.safetensors"  # a run's checkpoints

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
    levels: int = 1  # the most that a neuron fires in one step
    encoder_stride: int = 1

    def __post_init__(self) -> None:
        check_positive(self, "width", "time_steps", "levels")
        check_whole(self, "time_steps", "levels", "encoder_stride")
        check_range(self, MAX_LEVELS, "levels")
        require(
            1 in (self.levels, self.time_steps),
            "time_steps",
            "1 with more levels than 1",
            self.time_steps,
        )
        check_choice(self, "encoder_stride", 1, 2)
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
    if name == "suyolo" and options.get("levels", 1) != 1:
        options = {"time_steps": 1} | options
    if "filter" in options:  # the command's name for a filter in the denoiser's place
        options["denoise"] = options.pop("filter")
    check_options(name, MODELS[name], options)
    return MODELS[name](**options)
