"""Two CPU processes under torchrun. They run this file, and the tests read what they leave."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch import nn

from suyolo.norms import NORMS
from uwdetect import Detector, InputError
from uwdetect.training.run import Run
from uwdetect.training.state import State
from uwdetect.training.team import Team, synchronize_norms
from uwdetect.training.trainer import Trainer
from uwkernels.nn import IF, NormFire

QUICK = {"size": 64, "batch": 4, "val_every": 1, "plots": False}
ONE_STEP = QUICK | {"epochs": 1, "batch": 8, "accumulate": 2, "optimizer": "sgd", "sync_norm": True}


def norm_results(kind, team):
    """A norm's output, gradients and statistics, from this process's part of one batch."""
    torch.manual_seed(0)
    x, grad = torch.randn(2, 3, 5, 4, 6, 6) + torch.arange(5).view(5, 1, 1, 1)
    if kind == "torch":
        layer, x, grad, axis = nn.BatchNorm2d(4), x[0], grad[0], 0
    else:
        layer, axis = NormFire(NORMS[kind](4, 3, 2), IF(0.5)), 1
    if team.size > 1:
        synchronize_norms(layer)
    x, grad = (t.tensor_split(team.size, axis)[team.rank].clone() for t in (x, grad))
    y = layer(x.requires_grad_())
    grad_x, *others = torch.autograd.grad(y, [x, *layer.parameters()], grad)
    firsts = [t.narrow(axis, 0, 2) for t in (y.detach(), grad_x)]
    return *firsts, *map(team.total, others), next(layer.buffers())


def work(data, out):
    team = Team.join(torch.device("cpu"))
    results = {kind: norm_results(kind, team) for kind in [*NORMS, "torch"]}
    if team.leads:
        torch.save(results, out / "norms.pt")
    Detector.load("wavedet", device="cpu").train(data, out=out / "synchronized", **ONE_STEP)

    detector = Detector.load("suyolo", device="cpu", width=0.125, time_steps=2)
    with pytest.raises(InputError, match="batch must be a multiple of the 2 processes"):
        detector.train(data, out=out / "odd", batch=3)
    save = Run.save

    def keep_a_copy(run, state):
        save(run, state)
        if state.step == 4:
            (out / "resumed").mkdir()
            state.save(out / "resumed")

    with patch.object(Run, "save", keep_a_copy):
        detector.train(data, out=out / "whole", epochs=2, **QUICK)
    detector.train(resume=out / "resumed")
    step = Trainer.step

    def step_and_signal_one_process(trainer, *arguments):
        step(trainer, *arguments)
        if trainer.steps == 3 and not team.leads:
            signal.raise_signal(signal.SIGTERM)

    with patch.object(Trainer, "step", step_and_signal_one_process), pytest.raises(SystemExit):
        detector.train(data, out=out / "stopped", epochs=2, **QUICK)
    detector.train(data, out=out / "timed", minutes=0.002, **QUICK)


@pytest.fixture(scope="module")
def out(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # the loopback interface
    subprocess.run([*torchrun, __file__, scenes, folder], env=environment, check=True, timeout=600)
    return folder


@pytest.mark.parametrize("kind", [*NORMS, "torch"])
def test_synchronized_norms_equal_one_process(out, kind):
    expected = norm_results(kind, Team(torch.device("cpu")))
    torch.testing.assert_close(torch.load(out / "norms.pt")[kind], expected, atol=1e-4, rtol=1e-4)


def test_a_synchronized_step_equals_that_of_one_process(out, scenes, tmp_path):
    alone = Detector.load("wavedet", device="cpu").train(scenes, out=tmp_path, **ONE_STEP)
    ours, expected = State.load(out / "synchronized"), State.load(alone.folder)
    for term in ("box", "class", "dfl"):
        assert ours.history[0][term] == pytest.approx(expected.history[0][term], rel=1e-4)
    torch.testing.assert_close(ours.network.loss.state_dict(), expected.network.loss.state_dict())
    found, wanted = (
        torch.cat([m.flatten() for m in s.optimizer.values()]) for s in (ours, expected)
    )
    assert (found - wanted).norm() < 1e-3 * wanted.norm()  # the momentum is the first gradient


def test_a_team_has_one_folder_a_run_and_resumes_exactly(out):
    assert sorted(os.listdir(out)) == [
        "norms.pt",
        "resumed",
        "stopped",
        "synchronized",
        "timed",
        "whole",
    ]
    last = [(out / name / "last.safetensors").read_bytes() for name in ("resumed", "whole")]
    assert last[0] == last[1] and State.load(out / "resumed").step == 8


def test_a_signal_to_one_process_stops_the_team(out):
    assert State.load(out / "stopped").step == 3 and (out / "stopped/last.safetensors").exists()


if __name__ == "__main__":
    work(*map(Path, sys.argv[1:]))
