"""Versioned files of tensors with a JSON header. They are safetensors, so reading runs no code."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor


@dataclass(frozen=True)
class TensorFormat:
    product: str  # this and `name` are for messages
    name: str
    key: str  # the header's place in the metadata
    version: int  # the one that is written; earlier ones are read too

    def encode(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> bytes:
        tensors = {key: value.cpu().contiguous() for key, value in tensors.items()}
        header = {"format_version": self.version, **header, "crc32": _checksum(tensors)}
        return safetensors.torch.save(tensors, {self.key: json.dumps(header)})

    def read(self, path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Raises `ValueError` for a file that is of another kind, newer or damaged."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})[self.key])
                version = header["format_version"]
                tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError):
            raise ValueError(
                f"{path}: not a {self.product} {self.name}, or a damaged one"
            ) from None
        if version not in range(1, self.version + 1):
            raise ValueError(
                f"{path}: {self.name} format {version}, but this {self.product} reads format "
                f"{self.version}{' and earlier' if self.version > 1 else ''}"
            )
        if "crc32" in header and header["crc32"] != _checksum(tensors):
            raise ValueError(f"{path}: damaged; its tensors do not match their checksum")
        return header, tensors


def json_checksum(data: Any) -> int:
    return zlib.crc32(json.dumps(data).encode())


def _checksum(tensors: dict[str, Tensor]) -> int:
    crc = 0
    for key in sorted(tensors):
        if tensors[key].numel():
            crc = zlib.crc32(tensors[key].view(-1).view(torch.uint8).numpy().data, crc)
    return crc
