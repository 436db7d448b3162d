"""The portable file: a frozen detector as one safetensors file. docs/formats.md has the format."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.checkpoint import describe
from uwdetect.errors import InputError
from uwdetect.native.decoding import BINS
from uwdetect.networks.config import PORTABLE_KEY
from uwdetect.networks.network import Network
from uwdetect.networks.tensor_file import TensorFile
from uwkernels.freezing import Frozen
from uwkernels.freezing.storage.reader import from_data
from uwkernels.freezing.storage.writer import to_data
from uwkernels.tensor_file import json_checksum

FORMAT = TensorFile("uwdetect", "frozen detector", key=PORTABLE_KEY, version=2)
TRIAL_SIZE = 64
_MISFITS = (AttributeError, IndexError, OverflowError, RuntimeError, TypeError, ValueError)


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


def load_module(path: Path, device: torch.device | str, precision: str) -> nn.Module:
    """The steps of a file that the C library has checked, as a module that has been tried once."""
    header, tensors = FORMAT.read(path)
    try:
        model = from_data(header["graph"], tensors, torch.device(device), precision)
    except ValueError as error:
        raise InputError(f"{path}: cannot load this frozen detector: {error}") from error
    try:
        maps = model(torch.zeros(1, 3, TRIAL_SIZE, TRIAL_SIZE, device=device))
    except _MISFITS as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: the steps do not fit together: {cause}") from error
    channels = 4 * BINS + len(header["names"])
    shapes = [(1, channels, TRIAL_SIZE // s, TRIAL_SIZE // s) for s in header["strides"]]
    if not isinstance(maps, list) or [isinstance(x, Tensor) and x.shape for x in maps] != shapes:
        raise InputError(f"{path}: its outputs do not fit its class names and strides")
    return model
