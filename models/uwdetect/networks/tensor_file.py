"""uwdetect's files of tensors, which are never left half-written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from uwdetect.common.files import write_atomically
from uwdetect.errors import InputError
from uwkernels.tensor_file import TensorFormat


@dataclass(frozen=True)
class TensorFile(TensorFormat):
    def write(self, path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        write_atomically(path, self.encode(header, tensors))

    def read(self, path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
        try:
            return super().read(path)
        except ValueError as error:
            raise InputError(str(error)) from None
