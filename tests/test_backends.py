import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import uwkernels
from battery import eighths, laid_out, needs_gpu, needs_torchscript, random_spikes
from uwkernels import nn, ops, selfcheck
from uwkernels.backends import uses_reference
from uwkernels.ops import cuda


def report(**environment):
    command = [sys.executable, "-m", "uwkernels"]
    return subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )


def test_report_checks_every_op_on_cpu_and_cuda():
    run = report(UWK_ISA="baseline")
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count("C++ (baseline)") == len(selfcheck.CASES)
    assert run.stdout.count("ok, off by") >= len(selfcheck.CASES) * (1 + torch.cuda.device_count())


def test_an_unknown_instruction_set_is_an_error():
    run = report(UWK_ISA="mmx", CUDA_VISIBLE_DEVICES="")
    assert run.returncode == 1
    assert "UWK_ISA: expected one of" in run.stdout
    with pytest.raises(ValueError, match="backend: expected one of"), uwkernels.backend("mmx"):
        pass


def test_a_back_end_is_chosen_for_one_thread():
    x, choice = torch.empty(0), uwkernels.backend("reference")
    with ThreadPoolExecutor(1) as other:
        other.submit(choice.__enter__).result()
        assert not uses_reference(x)
        with uwkernels.backend("baseline"):
            assert other.submit(uses_reference, x).result()
            other.submit(choice.__exit__, None, None, None).result()
        assert not uses_reference(x) and not other.submit(uses_reference, x).result()


def test_a_device_without_kernels_runs_the_reference():
    x = torch.empty(2, 1, 4, 5, 5, device="meta")
    spikes = nn.NormFire(nn.SeBN(4, 2), nn.IF(), packed=True).to("meta")(x)
    assert isinstance(spikes, torch.Tensor)  # a kernel would have packed them


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_forward_mode_derivatives_are_not_dropped():
    x, tangent = torch.randn(2, 1, 2, 4, 4)
    torch.testing.assert_close(
        torch.func.jvp(ops.haar_dwt, (x,), (tangent,))[1], ops.haar_dwt(tangent)
    )


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_trace_never_holds_a_kernel():
    model, x = torch.nn.Sequential(nn.IF(), nn.SpikeConv2d(8, 4, 3)), eighths(2, 1, 8, 5, 5)
    traced = torch.jit.trace(model, x)
    torch.testing.assert_close(traced(x), model(x))
    with pytest.raises(RuntimeError, match="8 channels"):
        traced(x[:, :, :3])
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.trace(uwkernels.freeze(model, x), x)


@pytest.mark.parametrize("threads", [1, 3])
def test_results_hold_on_any_number_of_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        errors = [
            selfcheck.difference(case, torch.device("cpu")) for case in selfcheck.CASES.values()
        ]
    finally:
        torch.set_num_threads(before)
    assert max(errors) < 1e-5


@needs_gpu
def test_cupy_builds_the_same_cuda_kernels(monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.setattr(cuda, "compiler", lambda: "CuPy")
    with torch.cuda.stream(torch.cuda.Stream()):
        for layout in ("contiguous", "channels_last"):
            spikes = laid_out(random_spikes(2, 2, 64, 30, 30, device="cuda"), layout)
            with uwkernels.backend("reference"):
                expected = ops.spike_denoise(spikes)
            assert torch.equal(ops.spike_denoise(spikes), expected)


@needs_gpu
def test_training_replays_as_a_cuda_graph():
    """Which proves that nothing waits for the host or leaves the current stream."""
    fire = nn.NormFire(nn.SeBN(40, 2), nn.IF(), packed=True)
    layers = nn.IF(), nn.SpikeConv2d(8, 40, 3), fire, nn.SpikeConv2d(40, 8, 1)
    model, x = torch.nn.Sequential(*layers).cuda(), eighths(2, 2, 8, 9, 9, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def gradients():
        return torch.autograd.grad(model(x).square().sum(), list(model.parameters()))

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        gradients()
        with torch.cuda.graph(graph, stream=stream):
            replayed = gradients()
        x.copy_(eighths(*x.shape))
        graph.replay()
        torch.testing.assert_close(replayed, gradients())
