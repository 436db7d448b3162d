"""Whole training runs on UODD, with reading, augmentation and validation."""

import os
from pathlib import Path

import pytest
import torch

from peers import ultralytics
from uwdetect import Detector

SIZE, BATCH = 320, 16
WORK = f"one epoch on UODD, {SIZE} px, batch {BATCH}: WaveDet, against YOLOv8n"


@pytest.fixture
def data(device):
    if "UWK_DATA" not in os.environ or device.type != "cpu":
        pytest.skip("whole training runs are timed on a CPU, and need UWK_DATA")
    return Path(os.environ["UWK_DATA"], "data/uodd")


@pytest.mark.parametrize("who", ["ours", "ours, --amp"])
def test_epoch(measure, data, tmp_path, who):
    def run():
        Detector.load("wavedet", device="cpu").train(
            data, out=tmp_path / "run", epochs=1, size=SIZE, amp=who != "ours"
        )

    measure(WORK, who, run, rounds=1)
    assert (tmp_path / "run/best.safetensors").exists()


def test_epoch_of_yolov8n(measure, data, tmp_path, monkeypatch):
    yolo = ultralytics("models.yolo.model", tmp_path).YOLO("yolov8n.yaml")
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)  # a download
    # It writes caches beside the labels, so it gets links to them.
    for file in data.rglob("*.*"):
        link = tmp_path / "data" / file.relative_to(data)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    threads = torch.get_num_threads()
    options = {"imgsz": SIZE, "batch": BATCH, "cache": "ram", "plots": False, "project": tmp_path}

    def run():
        yolo.train(data=tmp_path / "data/data.yaml", epochs=1, device="cpu", **options)

    measure(WORK, "Ultralytics", run, rounds=1)
    assert list(tmp_path.rglob("last.pt")) and torch.get_num_threads() == threads
