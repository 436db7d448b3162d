import csv
import math
import shutil

import pytest
import torch
from torch import nn

from uwdetect import Detector, InputError, TrainingDiverged, checkpoint
from uwdetect.average import WeightAverage, settle_statistics
from uwdetect.config import TrainConfig
from uwdetect.schedule import Schedule
from uwdetect.train import Trainer
from uwkernels.nn import SeBN

QUICK = {"size": 64, "batch": 8, "val_every": 1}


def tiny(**options):
    return Detector.load("suyolo", device="cpu", width=0.125, time_steps=2, **options)


def test_wavedet_learns_and_logs(trained):
    assert trained.metrics.map50 > 0.5
    with (trained.folder / "log.csv").open() as file:
        first, last = csv.DictReader(file)
    assert (first["step"], last["step"]) == ("60", "120")
    assert float(last["class"]) < float(first["class"])
    slide = checkpoint.load(trained.last).loss.slide
    assert slide.updates == 120 and 0.2 < slide.sigma < 1


def test_suyolo_learns_and_freezes(scenes, tmp_path):
    detector = tiny(readout="mean")
    run = detector.train(scenes, out=tmp_path, epochs=75, size=128, batch=4, lr=0.02, mosaic=0)
    assert run.metrics.map50 > 0.3
    assert detector.val(scenes, frozen=False) == run.metrics
    assert detector.val(scenes).map50 == pytest.approx(run.metrics.map50, abs=0.005)


def test_runs_repeat_and_overwrite_nothing(scenes, tmp_path):
    before = sorted(scenes.rglob("*"))
    runs = [
        tiny().train(scenes, out=tmp_path / "run", epochs=1, seed=s, **QUICK) for s in (1, 1, 2)
    ]
    assert [run.folder.name for run in runs] == ["run", "run-2", "run-3"]
    first, again, other = (run.last.read_bytes() for run in runs)
    assert first == again != other
    assert sorted(scenes.rglob("*")) == before


def test_training_goes_on_from_a_checkpoint(trained, scenes, tmp_path):
    run = Detector.load(trained.last).train(scenes, out=tmp_path, epochs=1, lr=1e-5)
    network = checkpoint.load(run.last)
    assert (network.size, network.loss.slide.updates) == (96, 121) and run.metrics.map50 > 0.5


def test_a_time_budget_ends_the_run(scenes, tmp_path):
    run = tiny().train(scenes, out=tmp_path, minutes=1e-9, **QUICK)
    assert [row["step"] for row in run.history] == [1] and run.best.is_file()


POISONS = {
    "a (weight|gradient)": lambda model: next(model.parameters()).data[0].fill_(math.nan),
    "a gradient": lambda model: next(model.parameters()).register_hook(lambda g: g * math.inf),
    "the .* loss": lambda model: model.register_forward_hook(
        lambda _, __, maps: [level * math.nan for level in maps]
    ),
}


@pytest.mark.parametrize("what", POISONS)
def test_divergence_keeps_the_last_good_checkpoint(scenes, tmp_path, monkeypatch, what):
    step, last, good = Trainer.step, tmp_path / "run" / checkpoint.LAST, []

    def poisoned(trainer, *arguments):
        if trainer.steps == 3:
            good.append(last.read_bytes())
            POISONS[what](trainer.network.model)
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", poisoned)
    with pytest.raises(TrainingDiverged, match=f"step 4: {what} is not finite; .*last good"):
        tiny().train(scenes, out=last.parent, epochs=3, **QUICK)
    assert [last.read_bytes()] == good


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_damaged_image_stops_the_run_before_it_starts(scenes, tmp_path, split):
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "images" / split / "0003.jpg").write_text("oops")
    with pytest.raises(InputError, match=r"0003\.jpg"):
        tiny().train(data, out=tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


def test_schedule_follows_steps_or_the_clock_whichever_is_ahead():
    now = [0.0]
    schedule = Schedule(TrainConfig(epochs=20, minutes=10, lr=1, batch=10), 995, lambda: now[0])
    rates = [schedule.learning_rate(step) for step in range(2001)]
    assert (rates[0], rates[-1]) == pytest.approx((0.01, 0.02))
    assert rates[:100] == sorted(rates[:100]) and rates[99:] == sorted(rates[99:], reverse=True)
    assert schedule.mosaic(1699) and not schedule.mosaic(1700)
    now[0] = 540
    assert schedule.progress(5) == 0.9 and not schedule.mosaic(5)
    assert Schedule(TrainConfig(minutes=10), 16, lambda: 0).progress(10**9) == 0


@pytest.mark.parametrize("steps", [1, 30, 1000])
def test_average_lags_by_a_tenth_of_any_run(steps):
    model = nn.Linear(1, 1, bias=False)
    average = WeightAverage(model)
    for step in range(1, steps + 1):
        model.weight.data.fill_(step)
        average.update()
    assert steps - average.model.weight.item() == pytest.approx((steps - 1) / 11, rel=1e-3)


@pytest.mark.parametrize("norm", [nn.BatchNorm3d(2), SeBN(2, 2)], ids=["BatchNorm", "SeBN"])
def test_settled_statistics_forget_the_past(norm):
    norm.running_mean += 100
    settle_statistics(norm, [torch.full((2, 2, 2, 3, 3), value) for value in (1.0, 2.0, 6.0)])
    torch.testing.assert_close(norm.running_mean, torch.full_like(norm.running_mean, 3))
    assert norm.momentum == 0.1 and not norm.training
