"""A portable file, opened. docs/formats.md has the format."""

import json
import os
import reprlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from uwdetect.common.extras import check_torch
from uwdetect.errors import InputError
from uwdetect.native.library import library
from uwdetect.networks.config import PORTABLE_KEY, PRECISIONS, SUYOLOConfig, model_config
from uwdetect.networks.provenance import Provenance
from uwdetect.running.engine import EngineRunner
from uwdetect.running.runner import Runner

if TYPE_CHECKING:
    from torch import nn


def is_portable(path: Path) -> bool:
    return _header_text(path) is not None


def _header_text(path: Path) -> str | None:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(PORTABLE_KEY)
    except safetensors.SafetensorError:
        return None


class Portable:
    """SU-YOLO runs on the C library unless a GPU is asked for. Anything else runs in PyTorch."""

    def __init__(self, path: Path, device: Any, precision: str | None, threads: int) -> None:
        library().uwd_check_file(os.fsencode(path))
        self.path, header = path.absolute(), json.loads(_header_text(path) or "")
        self.names, self.size = tuple(header["names"]), header["size"]
        self.strides = tuple(header["strides"])
        try:
            self.config = model_config(header["model"], **header["config"])
            self.provenance, saved = Provenance.from_header(header), header["precision"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: not a whole frozen detector ({error})") from error
        self._module: nn.Module | None = None
        self._building = threading.Lock()
        self.runner: Runner
        if isinstance(self.config, SUYOLOConfig) and str(device or "cpu") == "cpu":
            self.device: Any = "cpu"
            self.precision = self._choose_precision(saved, precision)
            self.runner = EngineRunner(path, threads)
            return
        check_torch(f"{path}: this file, on this device,")
        from uwdetect.networks.devices import choose_device
        from uwdetect.running.pytorch import TorchRunner

        self.device = choose_device(device)
        self.precision = self._choose_precision(saved, precision)
        self.runner = TorchRunner(self.module(), self.strides, self.device)

    def module(self) -> "nn.Module":
        check_torch("a module")
        from uwdetect.exporting.portable import load_module

        with self._building:
            if self._module is None:
                self._module = load_module(self.path, self.device, self.precision)
        return self._module

    def _choose_precision(self, saved: Any, wanted: str | None) -> str:
        if saved not in PRECISIONS:
            raise InputError(f"{self.path}: unknown precision {reprlib.repr(saved)}")
        floats = ["fp32"] if str(self.device) == "cpu" else ["fp32", "fp16", "bf16"]
        allowed = [saved] if saved in ("int8", "int5") else floats
        if wanted is None:
            return saved if saved in allowed else "fp32"
        if wanted not in allowed:
            choices = " or ".join(allowed)
            raise InputError(
                f"{self.path}: saved as {saved}, it runs on {self.device} as {choices}, not "
                f"{wanted}"
            )
        return wanted
