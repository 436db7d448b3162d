"""`save` and `load`: a frozen model as one file. docs/formats.md has the format."""

import os
import tempfile
from pathlib import Path

import torch

from uwkernels.freezing.frozen import Frozen
from uwkernels.freezing.storage.reader import from_data
from uwkernels.freezing.storage.writer import to_data
from uwkernels.tensor_file import TensorFormat, json_checksum

FORMAT = TensorFormat("uwkernels", "frozen model", key="uwkernels.frozen", version=1)


def save(frozen: Frozen, path: str | os.PathLike[str]) -> None:
    """Writes what `freeze` returned to a safetensors file, which opens on any device.

    A model with a part that only Python can run is a `ValueError` that names the part.
    """
    if not isinstance(frozen, Frozen):
        raise TypeError(f"save: expected what freeze returns, got {type(frozen).__name__}")
    try:
        program, tensors = to_data(frozen)
    except ValueError as error:
        raise ValueError(f"save: {error}") from None
    content = {"precision": frozen.precision, "program": program}
    data = FORMAT.encode(content | {"content_crc32": json_checksum(content)}, tensors)
    target = Path(path).expanduser()
    # Under another name first, so that a failure leaves an earlier file whole.
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder, target.name)
        partial.write_bytes(data)
        partial.replace(target)


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Frozen:
    """The frozen model that `save` wrote. No code in the file runs, and damage is a `ValueError`.

    A model in fp16 or bf16 runs so on a GPU, and in float32 on a CPU.
    """
    header, tensors = FORMAT.read(Path(path).expanduser())
    content = {key: header.get(key) for key in ("precision", "program")}
    if "crc32" not in header or header.get("content_crc32") != json_checksum(content):
        raise ValueError(f"{path}: damaged; its program does not match its checksum")
    place, precision = torch.empty(0, device=device).device, content["precision"]
    precision = "fp32" if precision in ("fp16", "bf16") and place.type != "cuda" else precision
    try:
        return from_data(content["program"], tensors, place, precision)
    except ValueError as error:
        raise ValueError(f"{path}: cannot load this frozen model: {error}") from None
