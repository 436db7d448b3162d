"""Every GPU kernel compiles for every supported architecture. No GPU is needed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import uwkernels
from uwkernels.ops.cuda import source_folder

ALL = ["float32", "float16", "bfloat16"]
ON_TENSOR_CORES = {"convolve", "weight_gradient"}
# Kilobytes of shared memory that a block may use, and the dtypes to compile.
TARGETS = {
    75: (64, ALL),
    80: (163, ALL[2:]),
    86: (99, ALL),
    87: (163, ALL[2:]),
    89: (99, ALL[2:]),
    90: (227, ALL),
    120: (99, ALL[2:]),
}


def launched_kernels():
    """The names that stand first in a call of `launch`, or of a helper that passes them on."""
    sources = "".join(path.read_text() for path in Path(uwkernels.__file__).parent.rglob("gpu*.py"))
    names = re.findall(r"(?<![.\w])(?:launch|_finish)\(\s*(?:\w+\.)?(\w+),", sources)
    return set(names) - {"kernel"}


# Each takes about a minute. sm_75 has paths of its own, and sm_86 the least memory of the others.
@pytest.mark.parametrize(
    "arch", [a if a in (75, 86) else pytest.param(a, marks=pytest.mark.large) for a in TARGETS]
)
def test_triton(arch):
    pytest.importorskip("triton")
    limit, dtypes = TARGETS[arch]
    script = Path(__file__).with_name("offline_triton.py")
    run = subprocess.run(
        [sys.executable, script, str(arch), *dtypes],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    kernels = [json.loads(line) for line in run.stdout.splitlines()]
    left_to_cudnn = ON_TENSOR_CORES if arch < 80 else set()
    assert {kernel["name"] for kernel in kernels} >= launched_kernels() - left_to_cudnn
    for kernel in kernels:
        assert kernel["shared"] <= 1024 * limit, kernel
        assert kernel["tensor_cores"] or kernel["name"] not in ON_TENSOR_CORES


@pytest.mark.parametrize("arch", TARGETS)
def test_nvrtc(arch):
    """NVRTC is the compiler that CuPy uses."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = (source_folder() / "cuda/kernels.cuh").read_bytes()
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernels.cu", 0, [], [])
    options = [b"-std=c++17", f"-arch=sm_{arch}".encode(), f"-I{source_folder()}".encode()]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    # NVRTC writes into it, and Python shares every `bytes` of length 1.
    log = b" " * (nvrtc.nvrtcGetProgramLogSize(program)[1] + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
