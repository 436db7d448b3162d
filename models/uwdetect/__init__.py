"""Data, training, evaluation and prediction for SU-YOLO and WaveDet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from uwdetect.common.extras import check_installed

if TYPE_CHECKING:
    from uwdetect.data.dataset import load_dataset
    from uwdetect.detector import Detector
    from uwdetect.errors import InputError, Notice, TrainingDiverged
    from uwdetect.prediction.annotations import to_coco

__all__ = ["Detector", "InputError", "Notice", "TrainingDiverged", "load_dataset", "to_coco"]

_HOMES = {
    "Detector": "detector",
    "InputError": "errors",
    "Notice": "errors",
    "to_coco": "prediction.annotations",
    "TrainingDiverged": "errors",
    "load_dataset": "data.dataset",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `uwdetect --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'uwdetect' has no attribute {name!r}")
    check_installed()
    return getattr(import_module(f"uwdetect.{_HOMES[name]}"), name)
