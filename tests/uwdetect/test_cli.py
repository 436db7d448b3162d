import json
import runpy
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import uwkernels
from clips import write_clip
from mock_camera import camera as camera
from uwdetect import Detector, load_dataset
from uwdetect.commands.app import main
from uwdetect.commands.options import DEFAULT_MODEL
from uwdetect.measuring import demo, timing
from uwdetect.media.images import read_image
from uwdetect.prediction.saving import Saver
from uwdetect.running import finding
from uwdetect.video.reading import read_video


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


def imports(*arguments):
    """A command's output, and the modules that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "uwdetect", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_does_not_load_torch():
    out, imported = imports("train", "--help")
    assert "--minutes" in out and "typer" in imported and "torch" not in imported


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


def test_predict_goes_past_a_damaged_file_and_fails_at_the_end(cli, trained, scenes, tmp_path):
    shutil.copytree(scenes / "images/val", "dive")
    (tmp_path / "dive/0002.jpg").write_bytes(b"lost")
    status, out, errors = cli("predict", "dive", "--model", trained.best, "--heat", "--txt")
    assert status == 1 and errors.count("\n") == 1 and "0002.jpg" in errors and "5 image" in out
    for pattern in ("*.jpg", "heat/*.png", "labels/*.txt"):
        assert len(list(tmp_path.glob(f"runs/predict/{pattern}"))) == 5


def test_predicted_labels_make_a_set_with_clean_images(cli, trained, scenes, tmp_path):
    photos = shutil.copytree(scenes / "images/val", tmp_path / "new/dive")
    write_clip(tmp_path / "new/test.avi", [read_image(photos / "0000.jpg")] * 2, codec="ffv1")
    assert cli("predict", "new", "--model", trained.best, "--txt", "--conf", 0.1)[0] == 0
    data = {sample.path.name: sample for sample in load_dataset("runs/predict", "all")}
    assert len(data) == 8 and len(data["000001.jpg"].labels) > 0
    assert data["dive_0003.jpg"].path.read_bytes() == (photos / "0003.jpg").read_bytes()
    frame, photo = read_image(data["000001.jpg"].path), read_image(photos / "0000.jpg")
    assert abs(frame.astype(int) - photo).max() < 20
    options = ["--size", 64, "--epochs", 1, "--no-plots"]
    assert cli("train", "--data", "runs/predict", "--model", trained.best, *options)[0] == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("while_saving", [True, False])
@pytest.mark.usefixtures("_default_signals")
def test_a_signal_leaves_whole_files(cli, trained, camera, monkeypatch, number, while_saving):
    add = Saver.add

    def add_until_stopped(saver, result):
        if saver.images < 2:
            camera.send(1)
        elif while_saving:
            signal.raise_signal(number)
        else:  # the camera has gone quiet
            threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), number)).start()
        add(saver, result)

    monkeypatch.setattr(Saver, "add", add_until_stopped)
    camera.send(1)
    status, out, _ = cli("predict", 0, "--model", trained.best)
    assert status == 128 + number and "3 image" in out
    assert len(list(read_video(Path("runs/predict/camera-0.mp4")))) == 3
    assert Path("runs/predict/detections.jsonl").read_text().count("\n") == 3


def test_included_models_open_by_name(cli, trained, scenes, monkeypatch, tmp_path):
    monkeypatch.setattr(finding, "WEIGHTS", tmp_path / "weights")
    finding.WEIGHTS.mkdir()
    shutil.copy(trained.best, finding.WEIGHTS / f"{DEFAULT_MODEL}.safetensors")
    assert cli("predict", scenes / "images/val/0000.jpg")[0] == 0
    assert f"({DEFAULT_MODEL})" in cli("predict", scenes / "images/val", "--model", "x")[2]


def test_export_then_profile(cli, trained, monkeypatch):
    monkeypatch.setattr(timing, "TIMING_SECONDS", 0.01)
    status, out, _ = cli("profile", "--model", trained.best, "--images", 1)
    count = sum(p.numel() for p in Detector.load(trained.best).network.model.parameters())
    assert status == 0 and f"{count:,}" in out and "estimate" in out and "backbone.stem.conv" in out
    assert cli("export", "--model", trained.best, "--format", "frozen")[0] == 0
    status, out, _ = cli("profile", "--model", "runs/export/wavedet.safetensors", "--images", 1)
    assert status == 0 and "latency" in out and "need the checkpoint" in out


def test_predict_imports_nothing_heavy(trained, scenes, tmp_path):
    options = [scenes / "images/val/0000.jpg", "--model", trained.best, "--out", tmp_path / "out"]
    imported = imports("predict", *options, "--device", "cpu")[1]
    assert not imported & {"torchvision", "torch._dynamo", "torch.onnx", "sympy", "matplotlib"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train --data nowhere --model wavedet", "nowhere: no such file or folder"),
        ("train --data . --model wavedet", "no data.yaml"),
        ("train --data {data} --model yolo", "an included model (suyolo-"),
        ("train --data {data} --model wavedet --width 0.5", "wavedet has no option 'width'"),
        ("train --data {data} --model wavedet --row F", "row must be a letter from A to E"),
        ("train --data {data} --model suyolo --size 100", "size must be a multiple of 32"),
        ("train --data {data} --model suyolo --epochs 0", "epochs must be greater than 0"),
        ("train --data {data} --model suyolo --device cuda:99", "'cuda:99' is not available"),
        ("val --data {data} --model suyolo", "suyolo is untrained"),
        ("val --data {data} --model {model} --split test", "no 'test' split"),
        ("val --data {data} --model {model} --no-denoise", "only SU-YOLO has a denoiser"),
        ("predict [red]a.jpg --model {model}", "[red]a.jpg: no such file"),
        ("predict . --model {model}", "no images"),
        ("predict {data}/data.yaml --model {model}", "not an image"),
        ("predict ftp://a.jpg --model {model}", "download files first"),
        ("predict {data}/images/val --model {model} --spikes", "spike maps need SU-YOLO"),
        ("predict {data}/images/val --model {model} --precision fp8", "precision must be fp32"),
        ("predict {data}/images/val --model {model} --precision fp16 --device cpu", "got 'fp16'"),
        ("predict {data}/images/val --model {model} --precision int8 --unfrozen", "frozen path"),
        ("export --model {model} --format tflite", "format must be onnx or frozen"),
        ("export --model {model} --format frozen --out a.onnx", "needs the suffix .safetensors"),
        ("export --model {model} --out a.onnx --precision int8", "use the frozen format"),
        ("export --model {model} --out {model}", "exists already"),
        ("export --model wavedet", "wavedet is untrained"),
        ("profile --model {model} --images 0", "images must be greater than 0"),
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
    monkeypatch.setattr(timing, "TIMING_SECONDS", 0.01)
    status, out, _ = cli("demo", "--minutes", 1e-6)
    assert status == 0 and "plain PyTorch" in out
    assert read_image(tmp_path / "runs/demo/detections.jpg").shape == (960, 1920, 3)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "typer", None)
    with pytest.raises(SystemExit, match=r'lacks typer: pip install "uwkernels\[detect\]"'):
        runpy.run_module("uwdetect", run_name="__main__")
    with pytest.raises(ModuleNotFoundError, match=r"uwkernels\[detect\]"):
        from uwdetect import Detector  # noqa: F401


def test_help_is_whole_and_the_version_is_shown(cli):
    status, out, _ = cli("--help")
    assert status == 0 and "track" in out and "..." not in out.partition("Commands:")[2]
    assert cli("--version")[:2] == (0, f"uwdetect {uwkernels.__version__}\n")


def test_runs_record_what_they_were_of(cli, trained, scenes, tmp_path):
    options = json.loads((trained.folder / "options.json").read_text())
    assert (options["model"], options["data"], options["size"]) == ("wavedet", str(scenes), 96)
    assert cli("val", "--data", scenes, "--model", trained.folder, "--size", 64)[0] == 0
    wanted = {"model": str(trained.best), "data": str(scenes), "split": "val"}
    for folder, name, size in (
        (tmp_path / "runs/val", "options.json", 64),
        (tmp_path / "runs/val", "metrics.json", 64),
        (trained.folder, "metrics.json", 96),
    ):
        assert json.loads((folder / name).read_text()).items() >= (wanted | {"size": size}).items()
    assert len(read_image(tmp_path / "runs/val/worst.jpg")) == 6 * (480 + 30)


@pytest.mark.filterwarnings("always::uwdetect.Notice")
def test_predict_says_boxes_and_notes_shrinking(cli, trained, scenes):
    status, out, errors = cli(
        "predict", scenes / "images/val/*.jpg", "--model", trained.best, "--conf", 0.05
    )
    assert status == 0 and " boxes (" in out and "in 6 image(s)" in out
    assert errors.count("note: ") == 1 and "--tile 96" in errors
