"""Each paper's training recipe. docs/training.md says which values the papers leave open."""

from typing import Any

from uwdetect.config import require

_YOLO = {
    "optimizer": "sgd",
    "momentum": 0.937,
    "weight_decay": 5e-4,
    "warmup": 3.0,
    "final_lr": 0.01,
    "mosaic": 0.95,
    "scale": (0.5, 1.5),
    "hsv_s": 0.7,
    "hsv_v": 0.4,
    "val_every": 1,
}
PAPERS: dict[str, dict[str, Any]] = {
    "suyolo": _YOLO | {"size": 320, "epochs": 300, "batch": 16, "accumulate": 4, "lr": 0.001},
    "wavedet": _YOLO | {"size": 640, "epochs": 200, "batch": 64, "lr": 0.01, "seed": 42},
}


def preset_options(preset: str | None, model: str) -> dict[str, Any]:
    require(preset in (None, "paper"), "preset", "paper", preset)
    return PAPERS[model] if preset else {}
