"""Choosing an export's format and file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uwdetect.common.files import StrPath, new_folder
from uwdetect.common.option_checks import require
from uwdetect.errors import InputError

SUFFIXES = {"onnx": ".onnx", "frozen": ".safetensors"}
DEFAULT_FOLDER = "runs/export"


def choose_format(path: StrPath | None, wanted: str | None, precision: str) -> str:
    """`wanted`; or else the one that the suffix names; or else ONNX, unless that cannot be."""
    suffix = "" if path is None else Path(path).suffix.lower()
    named = next((name for name, own in SUFFIXES.items() if own == suffix), None)
    # A number, as in runs/v1.2, is no suffix.
    if (
        named is None
        and any(map(str.isalpha, suffix))
        and not Path(path or "").expanduser().is_dir()
    ):
        raise InputError(
            f"{path}: cannot export {suffix}; name an .onnx file, which other runtimes convert, "
            "a .safetensors file, or a folder without a suffix"
        )
    chosen = wanted or named or ("onnx" if precision == "fp32" else "frozen")
    require(chosen in SUFFIXES, "format", " or ".join(SUFFIXES), chosen)
    if named not in (None, chosen):
        raise InputError(f"{path}: the {chosen} format needs the suffix {SUFFIXES[chosen]}")
    if chosen == "onnx" and precision != "fp32":
        raise InputError(f"ONNX is exported in fp32; for {precision}, use the frozen format")
    return chosen


def refuse_existing(path: StrPath | None, name: str) -> None:
    """Before the slow work of an export."""
    target, is_file = _target(path, name)
    if is_file and os.path.lexists(target):
        raise InputError(f"{target}: exists already; choose another name, or remove it")


@contextmanager
def new_file(path: StrPath | None, name: str) -> Iterator[Path]:
    """Claims the file `path` if that has `name`'s suffix, or else `name` in a new folder there."""
    target, is_file = _target(path, name)
    target = target if is_file else new_folder(target) / name
    target.parent.mkdir(parents=True, exist_ok=True)
    target.touch(exist_ok=False)
    try:
        yield target
    except BaseException:
        target.unlink()
        raise


def _target(path: StrPath | None, name: str) -> tuple[Path, bool]:
    target = Path(DEFAULT_FOLDER if path is None else path).expanduser()
    return target, target.suffix.lower() == Path(name).suffix
