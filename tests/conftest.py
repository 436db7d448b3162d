import os
from pathlib import Path

import hypothesis
import pytest
import torch

import uwkernels
from battery import EXAMPLES
from uwkernels.accelerating import patching
from uwkernels.backends import cpu_isas

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined

# Parallel workers share the cores, and threads that wait for a busy core slow everything down.
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
torch.set_num_threads(max(1, torch.get_num_threads() // WORKERS))

# The references are the oracles, so they must not round to TF32.
torch.backends.cudnn.allow_tf32 = False

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=EXAMPLES,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],  # shrinking would recompile
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    monkeypatch.setattr(patching, "FEW_ELEMENTS", 0)  # or the tests' small layers would skip us
    torch.manual_seed(0)
    torch.cuda.empty_cache()  # parallel workers share the GPU


@pytest.fixture
def _poisoned():
    """Fills each new tensor with NaN, so that a kernel cannot leave a gap or read one unseen."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=[*cpu_isas(), "cuda" if HAS_GPU else "triton"])
def device(request, _poisoned):
    """Runs a test on each back end, and gives the device for its tensors."""
    if request.param == "cuda":
        yield torch.device("cuda", 0)
        return
    if request.param == "triton":
        pytest.importorskip("triton")
    with uwkernels.backend(request.param):
        yield torch.device("cpu")


@pytest.fixture(params=["cpu", "cuda"] if HAS_GPU else ["cpu"])
def real_device(request):
    """For whole models, which would take minutes in Triton's interpreter."""
    return torch.empty(0, device=request.param).device


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=str)
def dtype(request, device):
    if request.param == torch.bfloat16 and uwkernels.backends.uses_triton(torch.empty(0)):
        pytest.skip("Triton's interpreter rounds bfloat16 wrongly")
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and golden results, which is not part of the project."""
    if "UWK_DATA" not in os.environ:
        pytest.skip("UWK_DATA is not set")
    return Path(os.environ["UWK_DATA"])
