import json
import shutil
import subprocess
import sys

import pytest

from uwdetect import Detector, demo
from uwdetect.cli import main
from uwdetect.images import read_image


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder; returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["uwdetect", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", "-m", "uwdetect", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--minutes" in done.stdout and "typer" in imported and "torch" not in imported


def test_train_then_val_keep_names_as_text(cli, scenes):
    data = shutil.copytree(scenes, "data")
    names = ["[/bold]", ":fish:", "海胆"]
    with open("data/data.yaml", "w") as file:
        json.dump({"train": "images/train", "val": "images/val", "names": names}, file)
    options = ["--width", 0.125, "--time-steps", 2, "--size", 64, "--epochs", 1, "--no-denoise"]
    assert cli("train", "--data", data, "--model", "suyolo", *options)[0] == 0
    config = Detector.load("runs/train").config
    assert (config.width, config.time_steps, config.denoise) == (0.125, 2, False)
    status, out, _ = cli("val", "--data", data, "--model", "runs/train", "--unfrozen", "--denoise")
    assert status == 0 and all(name in out for name in names)


def test_predict_keeps_images_of_the_same_name_apart(cli, trained, scenes, tmp_path):
    sources = [scenes / "images/val/0000.jpg", scenes / "images/train/0000.jpg"]
    assert cli("predict", *sources, "--model", trained.best, "--conf", 0.1)[0] == 0
    folder = tmp_path / "runs/predict"
    lines = [json.loads(line) for line in (folder / "detections.jsonl").read_text().splitlines()]
    assert [line["picture"] for line in lines] == ["0000.jpg", "0000-2.jpg"]
    assert read_image(folder / "0000-2.jpg").shape == (480, 640, 3)
    (expected,) = Detector.load(trained.best).predict(sources[1], 0.1)
    assert lines[1]["detections"][0]["box"] == pytest.approx(expected.boxes[0], abs=0.06)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train --data nowhere --model wavedet", "nowhere: no such file or folder"),
        ("train --data . --model wavedet", "found no data.yaml"),
        ("train --data {data} --model yolo", "nor a model (suyolo, wavedet)"),
        ("train --data {data} --model wavedet --width 0.5", "wavedet has no option 'width'"),
        ("train --data {data} --model wavedet --row F", "row must be a letter from A to E"),
        ("train --data {data} --model suyolo --size 100", "size must be a multiple of 32"),
        ("train --data {data} --model suyolo --epochs 0", "epochs must be greater than 0"),
        ("train --data {data} --model suyolo --device cuda:99", "'cuda:99' is not available"),
        ("val --data {data} --model suyolo", "suyolo is untrained"),
        ("val --data {data} --model {model} --split test", "no 'test' entry"),
        ("val --data {data} --model {model} --no-denoise", "only SU-YOLO has a denoiser"),
        ("predict [red]a.jpg --model {model}", "[red]a.jpg: no such file"),
        ("predict . --model {model}", "no images"),
        ("demo --minutes 0", "minutes must be greater than 0"),
    ],
)
def test_a_mistake_is_one_line(cli, trained, scenes, tmp_path, command, cause):
    words = [word.format(data=scenes, model=trained.best) for word in command.split()]
    status, _, errors = cli(*words)
    (line,) = errors.splitlines()
    assert status == 1 and line.startswith("error: ") and cause in line
    assert not any(tmp_path.iterdir())


def test_demo(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "SCENES", {"train": 4, "val": 1, "test": 6})
    monkeypatch.setattr(demo, "TIMING_SECONDS", 0.01)
    status, out, _ = cli("demo", "--minutes", 1e-6)
    assert status == 0 and "plain PyTorch" in out
    assert read_image(tmp_path / "runs/demo/detections.jpg").shape == (960, 1920, 3)
