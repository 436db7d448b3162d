"""The portable file: a frozen detector as one safetensors file. docs/export.md has the format."""

import json
import reprlib
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from uwdetect.config import ModelConfig, check_size, model_config
from uwdetect.decode import BINS
from uwdetect.errors import InputError
from uwdetect.network import Network
from uwkernels.freezing.storage import from_data
from uwkernels.freezing.storage_writer import to_data

FORMAT_VERSION = 1
KEY, CHECKSUM = "uwdetect.frozen", "uwdetect.crc32"
PRECISIONS = {
    "fp32": torch.float32,
    "int8": torch.float32,  # of everything but the spike convolutions' weights
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}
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


def encode(network: Network, frozen: nn.Module, precision: str) -> bytes:
    try:
        graph, tensors = to_data(frozen, skip={"check"})
    except ValueError as error:
        raise InputError(f"this model has no portable form: {error}") from error
    header = {
        "format_version": FORMAT_VERSION,
        "model": network.config.name,
        "config": asdict(network.config),
        "names": network.names,
        "size": network.size,
        "strides": network.strides,
        "precision": precision,
        "graph": graph,
    }
    return pack(header, tensors)


def pack(header: Any, tensors: dict[str, Tensor]) -> bytes:
    text = json.dumps(header)
    return safetensors.torch.save(tensors, {KEY: text, CHECKSUM: _checksum(text, tensors)})


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def is_portable(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def unpack(path: Path) -> tuple[Any, dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    header = json.loads(metadata[KEY])
    if (version := header["format_version"]) != FORMAT_VERSION:
        raise ValueError(f"format {reprlib.repr(version)}, but this release reads {FORMAT_VERSION}")
    tensors = safetensors.torch.load_file(path)
    if metadata.get(CHECKSUM) != _checksum(metadata[KEY], tensors):
        raise ValueError("it is damaged (its checksum differs)")
    return header, tensors


def load(path: Path, device: torch.device, precision: str | None) -> Portable:
    try:
        return _load(*unpack(path), device, precision)
    except (KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a whole frozen detector") from error
    except ValueError as error:
        raise InputError(f"{path}: cannot load this frozen detector: {error}") from error


def _load(
    header: Any, tensors: dict[str, Tensor], device: torch.device, precision: str | None
) -> Portable:
    config, names = model_config(header["model"], **header["config"]), header["names"]
    size, strides = header["size"], tuple(header["strides"])
    check_size(size)
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise ValueError("expected a list of class names")
    if not (strides and all(type(stride) is int and 0 < stride <= 32 for stride in strides)):
        raise ValueError("expected a list of strides up to 32")
    precision = _choose_precision(header["precision"], precision, device)

    example = torch.zeros(1, 3, TRIAL_SIZE, TRIAL_SIZE, device=device)
    model = from_data(header["graph"], tensors, example, PRECISIONS[precision])
    maps = model(example)
    shapes = [(1, 4 * BINS + len(names), TRIAL_SIZE // s, TRIAL_SIZE // s) for s in strides]
    if not isinstance(maps, list) or [isinstance(x, Tensor) and x.shape for x in maps] != shapes:
        raise ValueError("its outputs do not fit its class names and strides")
    return Portable(config, tuple(names), size, strides, precision, device, model)


def _choose_precision(saved: str, wanted: str | None, device: torch.device) -> str:
    if saved not in PRECISIONS:
        raise ValueError(f"unknown precision {reprlib.repr(saved)}")
    floats = ["fp32", "fp16", "bf16"] if device.type == "cuda" else ["fp32"]
    allowed = ["int8"] if saved == "int8" else floats
    if wanted is None:
        return saved if saved in allowed else "fp32"
    if wanted not in allowed:
        choices = " or ".join(allowed)
        raise ValueError(f"saved as {saved}, it runs on {device} as {choices}, not {wanted}")
    return wanted
