"""Which implementation serves a tensor: C++, Triton or the PyTorch reference."""

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor
from torch.autograd import forward_ad

_OLDEST_GPU = (7, 5)  # the compute capability that our kernels compile for
_OLDEST_TENSOR_CORES = (8, 0)  # that Triton can use
_HAS_TRITON = torch.version.hip is None and importlib.util.find_spec("triton") is not None


class _Choice(threading.local):
    """What `backend` has chosen, in each thread."""

    def __init__(self) -> None:
        self.name: str | None = None


_forced = _Choice()


def package_folders() -> list[str]:
    """Where uwkernels lies: in a checkout, that and then the installed copy."""
    return list(sys.modules["uwkernels"].__path__)


@functools.cache
def _load(isa: str) -> ModuleType:
    module = importlib.import_module(f"uwkernels._cpu_{isa}")
    parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    module.set_thread_pool(ctypes.cast(parallel_for, ctypes.c_void_p).value)
    return module


@functools.cache
def cpu_isas() -> tuple[str, ...]:
    """The instruction sets that this CPU can run, slowest first."""
    return tuple(_load("baseline").supported_isas())


@functools.cache
def default_isa() -> str:
    """The fastest instruction set, or the one that `UWK_ISA` names."""
    isa = os.environ.get("UWK_ISA") or cpu_isas()[-1]
    if isa not in cpu_isas():
        raise ValueError(f"UWK_ISA: expected one of {cpu_isas()} on this CPU, got {isa!r}")
    return isa


@functools.cache
def _native(forced: str | None) -> ModuleType:
    return _load(forced if forced in cpu_isas() else default_isa())


def native() -> ModuleType:
    """The C++ kernels."""
    return _native(_forced.name)


def has_wide_vectors() -> bool:
    """If not, PyTorch's dense convolutions may be the faster, and ours stay unused."""
    return native() is not _load("baseline")


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Within the block, and in this thread only, run the ops on the named back end.

    `"reference"` is plain PyTorch. `"baseline"`, `"avx2"`, `"avx512"` and `"avx512vbmi"` choose
    among the CPU kernels. `"triton"` sends CPU tensors to the Triton kernels, and needs
    `TRITON_INTERPRET=1`.
    """
    names = ("reference", "triton", *cpu_isas())
    if name not in names:
        raise ValueError(f"backend: expected one of {names}, got {name!r}")
    previous, _forced.name = _forced.name, name
    try:
        yield
    finally:
        _forced.name = previous


def capability(x: Tensor) -> tuple[int, int]:
    """That of the GPU that holds `x`. Triton's interpreter stands in for a recent one."""
    if not x.is_cuda:
        return _OLDEST_TENSOR_CORES
    properties = torch.cuda.get_device_properties(x.device)
    return properties.major, properties.minor


def has_tensor_cores(x: Tensor) -> bool:
    """Whether a Triton kernel can multiply on them. If not, cuDNN convolves faster."""
    return capability(x) >= _OLDEST_TENSOR_CORES


def has_kernels(x: Tensor) -> bool:
    """Whether any of ours can run on its device."""
    return x.is_cpu or (x.is_cuda and _HAS_TRITON and capability(x) >= _OLDEST_GPU)


def _needs_plain_ops() -> bool:
    """ONNX knows no others, a TorchScript trace would drop our checks, and kernels the tangents."""
    if torch.jit.is_tracing() or forward_ad._current_level >= 0:
        return True
    # In this order, since `torch.onnx` is imported on its first use.
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def uses_reference(x: Tensor) -> bool:
    """Whether a public op must run its reference for `x`."""
    if _forced.name == "reference" or x.dtype == torch.float64:
        return True
    return not has_kernels(x) or _needs_plain_ops()


def uses_cpu_kernels() -> bool:
    """Whether float32 tensors on a CPU go to the C++ kernels."""
    return _forced.name not in ("reference", "triton") and not _needs_plain_ops()


def uses_triton(x: Tensor) -> bool:
    return x.is_cuda or _forced.name == "triton"


@functools.cache
def _family(name: str, on_gpu: bool) -> ModuleType:
    return importlib.import_module(f"uwkernels.ops.{name}.{'gpu' if on_gpu else 'cpu'}")


def kernels(family: str, x: Tensor) -> ModuleType:
    """A family's `cpu` or `gpu` module. They offer the same functions; Triton loads on demand."""
    return _family(family, uses_triton(x))


def bit_kernels(family: str, x: Tensor) -> ModuleType:
    """`kernels` for a family in CUDA C++, which Triton's interpreter cannot stand in for."""
    return _family(family, x.is_cuda)
