"""Saying which optional packages something needs."""

import importlib.util

from uwdetect.errors import InputError

# What every installation of uwdetect has, by the names that they are imported under.
NEEDED = ("av", "matplotlib", "PIL", "rich", "simplejpeg", "typer", "yaml")


def _missing(*modules: str) -> str:
    return ", ".join(name for name in modules if importlib.util.find_spec(name) is None)


def check_installed() -> None:
    if missing := _missing(*NEEDED):
        raise ModuleNotFoundError(f'uwdetect lacks {missing}: pip install "uwkernels[detect]"')


def check_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := _missing(*modules):
        raise InputError(f'{purpose} needs {missing}: pip install "uwkernels[{extra}]"')


def check_torch(purpose: str) -> None:
    if _missing("torch"):
        raise InputError(
            f"{purpose} needs PyTorch, which is not installed. Without it, uwdetect runs ONNX "
            "files and portable SU-YOLO files, which `uwdetect export` writes where it is"
        )
