import copy
import csv
import json
import math
import shutil
from unittest.mock import Mock

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from uwdetect import Detector, InputError, TrainingDiverged, checkpoint, load_dataset
from uwdetect.media.images import read_image
from uwdetect.networks.config import model_config
from uwdetect.networks.network import Network
from uwdetect.training.average import WeightAverage, settle_statistics
from uwdetect.training.batches import ImageCache, training_batches
from uwdetect.training.config import TrainConfig
from uwdetect.training.presets import with_preset
from uwdetect.training.run import Run
from uwdetect.training.schedule import Schedule
from uwdetect.training.state import State
from uwdetect.training.team import Team
from uwdetect.training.trainer import Trainer
from uwkernels.nn import SeBN, SpikeConv2d

QUICK = {"size": 64, "batch": 8, "val_every": 1, "plots": False}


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

    events = EventAccumulator(str(trained.folder)).Reload().Scalars("val/mAP50")
    assert [event.step for event in events] == [60, 120]
    assert events[-1].value == pytest.approx(float(last["mAP50"]))
    assert read_image(trained.folder / "curves.png").std() > 0
    assert (trained.folder / "metrics.json").is_file()


def test_suyolo_learns_and_freezes(scenes, tmp_path):
    detector = tiny(readout="mean")
    run = detector.train(
        scenes, out=tmp_path, epochs=75, size=128, batch=4, lr=0.02, mosaic=0, plots=False
    )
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
    run = Detector.load(trained.last).train(scenes, out=tmp_path, epochs=1, lr=1e-5, plots=False)
    network = checkpoint.load(run.last)
    assert (network.size, network.loss.slide.updates) == (96, 121) and run.metrics.map50 > 0.5


def test_fine_tuning_takes_on_new_classes(trained, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    names = ["Urchin", "crab", "scallop"]
    splits = {"train": "images/train", "val": "images/val"}
    (data / "data.yaml").write_text(json.dumps(splits | {"names": names}))
    detector = Detector.load(trained.last)
    run = detector.train(data, out=tmp_path / "run", epochs=1, lr=1e-5, mosaic=0, plots=False)
    scores = {name: row.ap50 for name, row in run.metrics.classes.items()}
    assert list(detector.names) == names and min(scores["Urchin"], scores["scallop"]) > 0.4


def test_the_preset_yields_to_given_options(scenes, tmp_path):
    run = tiny().train(scenes, out=tmp_path, preset="paper", epochs=1, **QUICK)
    config = State.load(run.folder).config
    assert (config.optimizer, config.lr, config.accumulate, config.batch) == ("sgd", 0.001, 4, 8)


def test_an_optimiser_brings_its_own_defaults():
    sgd = TrainConfig(**with_preset({"optimizer": "sgd"}, None, "suyolo"))
    adamw = TrainConfig(**with_preset({"optimizer": "adamw"}, "paper", "wavedet"))
    assert (sgd.weight_decay, adamw.weight_decay, adamw.epochs) == (5e-4, 0.05, 200)


def test_accumulation_sums_the_gradients_of_its_batches(scenes, real_device):
    def trainer(**options):
        torch.manual_seed(0)
        network = Network(model_config("wavedet", row="A"), ("a", "b", "c"), 64)
        config = TrainConfig(size=64, batch=2, optimizer="sgd", momentum=0, amp=False, **options)
        return Trainer(State(config, "", [], network, copy.deepcopy(network), 0), Team(real_device))

    def gradient(trainer, batches):
        trainer.step(batches, 0.0)
        clipped = torch.cat([weight.grad.flatten() for weight in trainer.weights])
        return clipped / clipped.norm() * trainer.unchecked[-1][-1]

    single, double = trainer(), trainer(accumulate=2)
    stream = training_batches(ImageCache(load_dataset(scenes), 64, 0), single.config, bool)
    for _ in range(2):
        pair = next(stream), next(stream)
        expected = sum(gradient(single, [batch]) for batch in pair)
        assert (gradient(double, pair) - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(("amp", "dtype"), [(True, torch.bfloat16), (None, torch.float32)])
def test_mixed_precision_is_an_option_on_the_cpu(scenes, tmp_path, amp, dtype):
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, SpikeConv2d) and torch.is_grad_enabled():
            seen.add(output.dtype)

    with nn.modules.module.register_module_forward_hook(note):
        tiny().train(scenes, out=tmp_path, epochs=1, amp=amp, **QUICK)
    assert seen == {dtype}


def test_patience_ends_a_run_that_stopped_improving(scenes, tmp_path, monkeypatch):
    scores = iter([0.1, 0.3, 0.2, 0.2])
    monkeypatch.setattr(Run, "score", lambda *_: Mock(map50=0, map50_95=next(scores)))
    run = tiny().train(scenes, out=tmp_path, epochs=9, patience=2, **QUICK)
    assert len(run.history) == 4 and run.metrics.map50_95 == 0.3
    assert run.best.read_bytes() != run.last.read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epoch": 1}, "train has no option 'epoch'"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"optimizer": "adam"}, "optimizer must be adamw or muon or sgd"),
        ({"preset": "urpc"}, "preset must be paper"),
        ({"scale": 0.5}, "scale must be two positive factors"),
        ({"degrees": math.nan}, "degrees must be from 0 to 180"),
    ],
)
def test_a_bad_option_is_named(scenes, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        tiny().train(scenes, out=tmp_path / "run", **options)
    assert not any(tmp_path.iterdir())


def test_warm_up_in_epochs_and_a_cosine_fall():
    options = {"warmup": 2, "schedule": "cosine", "final_lr": 0, "batch": 5, "accumulate": 2}
    rate = Schedule(TrainConfig(epochs=30, lr=1, **options), 100).learning_rate
    assert [rate(step) for step in (0, 100, 150, 300)] == pytest.approx([0.05, 0.75, 0.5, 0])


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
    step, last, good = Trainer.step, tmp_path / "run" / "last.safetensors", []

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
    schedule = Schedule(TrainConfig(epochs=20, minutes=10, lr=1, batch=10), 995)
    rates = [schedule.learning_rate(step) for step in range(2001)]
    assert (rates[0], rates[-1]) == pytest.approx((0.01, 0.02))
    assert rates[:100] == sorted(rates[:100]) and rates[99:] == sorted(rates[99:], reverse=True)
    assert schedule.mosaic(1699) and not schedule.mosaic(1700)
    schedule.minutes = 9
    assert schedule.progress(5) == 0.9 and not schedule.mosaic(5)
    assert Schedule(TrainConfig(minutes=10), 16).progress(10**9) == 0


@pytest.mark.parametrize("steps", [1, 30, 1000])
def test_average_lags_by_a_tenth_of_any_run(steps):
    model = nn.Linear(1, 1, bias=False)
    averaged = copy.deepcopy(model)
    average = WeightAverage(averaged, model, 0.9999)
    for step in range(1, steps + 1):
        model.weight.data.fill_(step)
        average.update(step - 1)
    assert steps - averaged.weight.item() == pytest.approx((steps - 1) / 11, rel=1e-3)


@pytest.mark.parametrize("norm", [nn.BatchNorm3d(2), SeBN(2, 2)], ids=["BatchNorm", "SeBN"])
def test_settled_statistics_forget_the_past(norm):
    norm.running_mean += 100
    settle_statistics(norm, [torch.full((2, 2, 2, 3, 3), value) for value in (1.0, 2.0, 6.0)])
    torch.testing.assert_close(norm.running_mean, torch.full_like(norm.running_mean, 3))
    assert norm.momentum == 0.1 and not norm.training
