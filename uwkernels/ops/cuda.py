"""Launches the kernels of csrc/cuda, built by nvcc at installation or by CuPy on first use."""

import functools
import importlib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uwkernels.backends import package_folders

_MAX_GRID_YZ = 65535  # kernels loop over what lies beyond


def source_folder() -> Path:
    """The installed copy of csrc/, or the one in a checkout."""
    roots = [root for path in map(Path, package_folders()) for root in (path, path.parent)]
    return next(root / "csrc" for root in roots if (root / "csrc/cuda/kernels.cuh").exists())


@functools.cache
def compiler() -> str:
    if importlib.util.find_spec("uwkernels._cuda"):
        return "nvcc"
    if importlib.util.find_spec("cupy"):
        return "CuPy"
    raise RuntimeError(
        "uwkernels was installed without nvcc, so packed spikes on a GPU need CuPy: install the "
        f"extra cuda{(torch.version.cuda or '13').split('.')[0]}"
    )


@functools.cache
def _cupy_kernel(name: str, device: int) -> Any:
    import cupy

    folder = source_folder()
    # CuPy's disk cache sees only the text that it is given, so the header goes in too.
    code = (folder / "bits.h").read_text() + (folder / "cuda/kernels.cuh").read_text()
    return cupy.RawKernel(code, name, options=("-std=c++17", f"-I{folder}"))


def launch(
    name: str, grid: tuple[int, ...], block: tuple[int, int], first: Tensor, *others: Tensor | int
) -> None:
    """Run a kernel on the current stream of `first`'s device. Each parameter has 64 bits."""
    arguments = [x.data_ptr() if isinstance(x, Tensor) else x for x in (first, *others)]
    grid = (grid[0], min(grid[1], _MAX_GRID_YZ), min(grid[2], _MAX_GRID_YZ))
    device = first.get_device()
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream()
        if compiler() == "nvcc":
            module = importlib.import_module("uwkernels._cuda")
            module.launch(name, grid, block, stream.cuda_stream, arguments)
        else:
            import cupy

            with cupy.cuda.Stream.from_external(stream):
                _cupy_kernel(name, device)(grid, block, tuple(map(np.int64, arguments)))
