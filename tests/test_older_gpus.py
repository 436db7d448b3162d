"""What a CPU can show of GPUs that have no tensor cores for Triton, or none of our kernels."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import uwkernels
from battery import exact_images, settle
from suyolo import SUYOLO
from uwkernels import backends, freeze

# Each reads a value on the host, or copies one from there.
WAITING = ("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "lift_fresh")


class Waits(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in WAITING:
            self.seen.append(op)
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("training", [True, False])
def test_the_references_never_wait_for_the_host(training):
    """As the trainer's CUDA graph needs. The meta device stands in for such a GPU."""
    model, x = SUYOLO(2, 0.125).to("meta").train(training), torch.empty(2, 3, 32, 32, device="meta")
    with Waits() as waits:
        total = sum(maps.sum() for maps in model(x))
        if training:
            total.backward()
    assert not waits.seen


@pytest.mark.parametrize("precision", ["fp32", "int8", "int5"])
@pytest.mark.parametrize("backend", ["triton", "reference"])
@torch.no_grad()
def test_saved_and_integer_models_run_there(backend, precision, tmp_path, monkeypatch):
    if backend == "triton" and torch.cuda.is_available():
        pytest.skip("needs Triton's interpreter")
    x = exact_images(1, 3, 16, 16)
    frozen = freeze(
        settle(SUYOLO(2, 0.125, time_steps=2), exact_images(4, 3, 16, 16)), x, precision
    )
    uwkernels.save(frozen, tmp_path / "a")
    monkeypatch.setattr(backends, "capability", lambda _: (7, 5))
    with uwkernels.backend(backend):
        actual = uwkernels.load(tmp_path / "a")(x)
    torch.testing.assert_close(actual, frozen(x))
