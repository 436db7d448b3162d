import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from uwdetect import Detector, InputError, checkpoint
from uwdetect.networks.config import BEST, LAST
from uwdetect.training import loop
from uwdetect.training.fit import resume_run
from uwdetect.training.run import Run
from uwdetect.training.state import STATE, State
from uwdetect.training.trainer import Trainer

CPU = torch.device("cpu")
QUICK = {"size": 64, "batch": 8, "val_every": 1, "plots": False}


def tiny():
    return Detector.load("suyolo", device="cpu", width=0.125, time_steps=2)


def outcome(folder):
    """All that a run leaves, but for its times."""
    history = [row | {"minutes": 0} for row in State.load(folder).history]
    steps = [line.split(",")[1] for line in (folder / "log.csv").read_text().splitlines()]
    files = [(folder / name).read_bytes() for name in (BEST, LAST)]
    return history, steps, files, sorted(os.listdir(folder))


def fail_at(patch, number):
    """The disk is full at this write, counted from 0."""
    writes = itertools.count()

    def sync(_):
        if next(writes) == number:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    patch.setattr(os, "fsync", sync)


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    return tiny().train(scenes, out=tmp_path_factory.mktemp("runs") / "run", epochs=2, **QUICK)


# Three files are written at the start, and five at each checkpoint.
@pytest.mark.parametrize("write", [1, 3, 5, 6, 7, 8, 10, 11])
def test_a_full_disk_at_any_write_loses_nothing(scenes, unbroken, tmp_path, monkeypatch, write):
    folder = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*can resume"):
        fail_at(patch, write)
        tiny().train(scenes, out=folder, epochs=2, **QUICK)
    if write > 5:
        checkpoint.load(folder / LAST)
    detector = Detector.load("suyolo", device="cpu")
    run = detector.train(resume=folder)
    assert outcome(folder) == outcome(unbroken.folder)
    assert run.metrics == unbroken.metrics and detector.config.width == 0.125


def test_sgd_accumulation_and_the_slide_loss_resume(scenes, tmp_path, monkeypatch, real_device):
    options = QUICK | {"epochs": 2, "optimizer": "sgd", "batch": 4, "accumulate": 2, "balance": 1}
    whole = Detector.load("wavedet", device=real_device).train(
        scenes, out=tmp_path / "a", **options
    )
    with monkeypatch.context() as patch, pytest.raises(OSError):
        fail_at(patch, 8)
        Detector.load("wavedet", device=real_device).train(scenes, out=tmp_path / "b", **options)
    run = resume_run(tmp_path / "b", real_device)
    assert checkpoint.load(run.last).loss.slide.updates == 8
    if real_device == CPU:  # a GPU adds in no fixed order
        assert outcome(run.folder) == outcome(whole.folder)


def test_a_killed_run_resumes_to_the_same_result(scenes, tmp_path):
    folder = tmp_path / "killed"
    options = (
        "--width 0.125 --time-steps 2 --size 64 --batch 8 --val-every 1 --epochs 10 --no-plots"
    )
    command = [sys.executable, "-m", "uwdetect", "train", "--device", "cpu"]
    start = [*command, "--data", scenes, "--model", "suyolo", "--out", folder, *options.split()]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(start, env=environment) as process:
        try:
            while not (folder / LAST).exists():
                assert process.poll() is None
                time.sleep(0.002)
            with pytest.raises(InputError, match="still training"):
                resume_run(folder, CPU)
        finally:
            process.kill()
    assert 0 < State.load(folder).step < 20
    (folder / ".best.safetensors.1.partial").touch()

    subprocess.run([*command, "--resume", folder], env=environment, check=True)
    whole = tiny().train(scenes, out=tmp_path / "whole", epochs=10, **QUICK)
    assert outcome(folder) == outcome(whole.folder)


def misshape(path):
    state = State.load(path.parent)
    state.optimizer["model.down.conv.weight.exp_avg"] = torch.zeros(1)
    state.save(path.parent)


def test_the_data_may_move_but_not_change(scenes, unbroken, tmp_path):
    folder = shutil.copytree(unbroken.folder, tmp_path / "run")
    data = shutil.copytree(scenes, tmp_path / "data")
    resume_run(folder, CPU, data, workers=0, epochs=2)
    assert outcome(folder) == outcome(unbroken.folder)
    (data / "labels/train/0000.txt").write_text("")
    with pytest.raises(InputError, match="data: has changed"):
        resume_run(folder, CPU)


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("kind", ["images", "labels"])
def test_a_change_that_keeps_the_counts_is_refused(scenes, unbroken, tmp_path, split, kind):
    folder = shutil.copytree(unbroken.folder, tmp_path / "run")
    data = shutil.copytree(scenes, tmp_path / "data")
    first, second = sorted((data / kind / split).iterdir())[:2]
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    with pytest.raises(InputError, match=f"has changed; its {split} {kind} are not those"):
        resume_run(folder, CPU, data)


def signal_during(patch, owner, name, call, number=signal.SIGINT):
    calls, real = itertools.count(1), getattr(owner, name)

    def signalling(*arguments):
        if next(calls) == call:
            signal.raise_signal(number)
        return real(*arguments)

    patch.setattr(owner, name, signalling)


@pytest.mark.usefixtures("_default_signals")
@pytest.mark.parametrize(
    ("owner", "name", "call", "step"),
    [(Trainer, "step", n, n) for n in (1, 2, 3, 4)] + [(Run, "score", n, 2 * n) for n in (1, 2)],
)
def test_ctrl_c_at_any_point_loses_nothing(
    scenes, unbroken, tmp_path, monkeypatch, capsys, owner, name, call, step
):
    folder = tmp_path / "my run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signal_during(patch, owner, name, call)
        tiny().train(scenes, out=folder, epochs=2, **QUICK)
    assert f"uwdetect train --resume '{folder}'" in capsys.readouterr().err
    assert State.load(folder).step == step and Detector.load(folder).names
    resume_run(folder, CPU)
    assert outcome(folder) == outcome(unbroken.folder)


def test_a_crash_between_checkpoints_loses_little(scenes, tmp_path, monkeypatch, capsys):
    def train(name):
        options = QUICK | {"epochs": 3, "val_every": 3}
        return Detector.load("wavedet", device="cpu").train(scenes, out=tmp_path / name, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
        fail_at(patch, 8)
        train("crashed")
    assert "step 1  16.7% done" in capsys.readouterr().err
    assert State.load(tmp_path / "crashed").step == 4
    assert outcome(resume_run(tmp_path / "crashed", CPU).folder) == outcome(train("whole").folder)


def test_sigterm_to_the_loader_processes_too(scenes, tmp_path):
    """As systemd stops a service."""
    options = "--model suyolo --width 0.125 --size 64 --epochs 9999 --val-every 9999 --workers 2"
    command = [sys.executable, "-m", "uwdetect", "train", "--data", scenes, *options.split()]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            next(line for line in process.stderr if "% done" in line)
            os.killpg(process.pid, signal.SIGTERM)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 143 and errors.endswith("uwdetect train --resume runs/train\n")
    assert checkpoint.load(tmp_path / "runs/train" / LAST).size == 64


@pytest.mark.parametrize(
    ("damage", "options", "cause"),
    [
        (lambda path: None, {"epochs": 3}, "epochs must be 2, as the run began"),
        (lambda path: None, {"model": "wavedet"}, "a run of suyolo"),
        (lambda path: path.unlink(), {}, "no run to resume"),
        (lambda path: os.truncate(path, 5000), {}, "training state, or a damaged one"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x01"), {}, "checksum"),
        (misshape, {}, "exp_avg does not fit"),
        (lambda path: torch.save({}, path), {}, "not a uwdetect training state"),
    ],
)
def test_a_refused_resume_changes_nothing(unbroken, tmp_path, damage, options, cause):
    folder = shutil.copytree(unbroken.folder, tmp_path / "run")
    damage(folder / STATE)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=cause):
        resume_run(folder, CPU, **options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_muon_on_crops_resumes_as_if_unbroken(scenes, tmp_path, monkeypatch):
    def train(out):
        detector = Detector.load("suyolo", device="cpu", width=0.125, levels=4, encoder_stride=2)
        options = {"size": 128, "crop": (96, 64), "focus": 0.5, "optimizer": "muon", "epochs": 2}
        return detector.train(scenes, out=out, **QUICK | options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fail_at(patch, 8)
        train(tmp_path / "broken")
    assert any(key.endswith("momentum_buffer") for key in State.load(tmp_path / "broken").optimizer)
    resume_run(tmp_path / "broken", CPU)
    assert outcome(tmp_path / "broken") == outcome(train(tmp_path / "whole").folder)
