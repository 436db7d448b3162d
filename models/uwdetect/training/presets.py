"""Each paper's training recipe. docs/training.md says which values the papers leave open."""

from typing import Any

from uwdetect.common.option_checks import require

SGD = {"optimizer": "sgd", "lr": 0.01, "momentum": 0.937, "weight_decay": 5e-4}
_YOLO = SGD | {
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


def with_preset(options: dict[str, Any], preset: str | None, model: str) -> dict[str, Any]:
    """`options` over the preset's. An optimiser brings its own rate, momentum and decay."""
    require(preset in (None, "paper"), "preset", "paper", preset)
    base = PAPERS[model] if preset else {}
    if options.get("optimizer") == "sgd":
        base = SGD | base
    elif "optimizer" in options:
        base = {name: value for name, value in base.items() if name not in SGD}
    return base | options
