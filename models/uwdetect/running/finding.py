"""The file that a model's name stands for."""

from pathlib import Path

from uwdetect.common.files import StrPath
from uwdetect.errors import InputError
from uwdetect.networks.config import BEST, LAST, MODELS

WEIGHTS = Path(__file__).parents[1] / "weights"


def find_model(name_or_path: StrPath) -> Path:
    """The user's own file or run comes before an included model of the same name."""
    path = Path(name_or_path).expanduser()
    if path.is_dir():
        # A run that was stopped before its first validation has no best checkpoint yet.
        path /= LAST if (path / LAST).exists() and not (path / BEST).exists() else BEST
    if path.is_file():
        return path
    included = {file.stem: file for file in sorted(WEIGHTS.glob("*.safetensors"))}
    if not included:  # the runtime leaves them out, since they need PyTorch
        raise InputError(
            f"{path}: no such file. Without PyTorch, a model is a file from `uwdetect export`"
        )
    if name_or_path in included:
        return included[str(name_or_path)]
    raise InputError(
        f"{path}: no such file. A model is a checkpoint, a run's folder, an exported file, an "
        f"included model ({', '.join(included)}), or {' or '.join(MODELS)} for an untrained one"
    )
