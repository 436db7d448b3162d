"""The portable file: a frozen detector as one safetensors file. docs/formats.md has the format."""

import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor, nn

from uwdetect.checkpoint import describe
from uwdetect.checks import check_size
from uwdetect.config import ModelConfig, model_config
from uwdetect.decode import BINS
from uwdetect.errors import InputError
from uwdetect.network import Network
from uwdetect.provenance import Provenance
from uwdetect.tensor_file import TensorFile
from uwkernels.freezing import PRECISIONS, Frozen
from uwkernels.freezing.storage.reader import from_data
from uwkernels.freezing.storage.writer import to_data
from uwkernels.tensor_file import json_checksum

FORMAT = TensorFile("uwdetect", "frozen detector", key="uwdetect.frozen", version=2)
TRIAL_SIZE = 64


@dataclass
class Portable:
    config: ModelConfig
    names: tuple[str, ...]
    size: int
    strides: tuple[int, ...]
    precision: str
    device: torch.device
    model: nn.Module
    provenance: Provenance


def encode(network: Network, frozen: Frozen, precision: str) -> tuple[Any, dict[str, Tensor]]:
    """A file's header and tensors."""
    try:
        graph, tensors = to_data(frozen)
    except ValueError as error:
        raise InputError(f"this model has no portable form: {error}") from error
    extras = {"strides": network.strides, "precision": precision, "graph": graph}
    return describe(network) | extras, tensors


def write(path: Path, header: Any, tensors: dict[str, Tensor]) -> None:
    FORMAT.write(path, header | {"graph_crc32": json_checksum(header["graph"])}, tensors)


def is_portable(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return FORMAT.key in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def load(path: Path, device: torch.device, precision: str | None) -> Portable:
    try:
        header, tensors = FORMAT.read(path)
        try:
            return _load(header, tensors, device, precision)
        except ValueError as error:
            raise InputError(f"{path}: cannot load this frozen detector: {error}") from error
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path}: not a whole frozen detector") from error


def _load(
    header: Any, tensors: dict[str, Tensor], device: torch.device, precision: str | None
) -> Portable:
    if header["graph_crc32"] != json_checksum(header["graph"]):
        raise ValueError("damaged; its graph does not match its checksum")
    config, names = model_config(header["model"], **header["config"]), header["names"]
    size, strides = header["size"], tuple(header["strides"])
    check_size(size)
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise ValueError("expected a list of class names")
    if not (strides and all(type(stride) is int and 0 < stride <= 32 for stride in strides)):
        raise ValueError("expected a list of strides up to 32")
    precision = _choose_precision(header["precision"], precision, device)

    example = torch.zeros(1, 3, TRIAL_SIZE, TRIAL_SIZE, device=device)
    model = from_data(header["graph"], tensors, device, precision)
    try:
        maps = model(example)
    except (
        AttributeError,
        IndexError,
        OverflowError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"the steps do not fit together: {cause}") from error
    shapes = [(1, 4 * BINS + len(names), TRIAL_SIZE // s, TRIAL_SIZE // s) for s in strides]
    if not isinstance(maps, list) or [isinstance(x, Tensor) and x.shape for x in maps] != shapes:
        raise ValueError("its outputs do not fit its class names and strides")
    provenance = Provenance.from_header(header)
    return Portable(config, tuple(names), size, strides, precision, device, model, provenance)


def _choose_precision(saved: str, wanted: str | None, device: torch.device) -> str:
    if saved not in PRECISIONS:
        raise ValueError(f"unknown precision {reprlib.repr(saved)}")
    floats = ["fp32", "fp16", "bf16"] if device.type == "cuda" else ["fp32"]
    allowed = [saved] if saved in ("int8", "int5") else floats
    if wanted is None:
        return saved if saved in allowed else "fp32"
    if wanted not in allowed:
        choices = " or ".join(allowed)
        raise ValueError(f"saved as {saved}, it runs on {device} as {choices}, not {wanted}")
    return wanted
