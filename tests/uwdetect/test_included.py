"""The trained models that come with the package."""

import numpy as np
import pytest

from uwdetect import Detector
from uwdetect.running.finding import WEIGHTS


@pytest.mark.parametrize("name", ["suyolo-uodd", "suyolo-duo", "wavedet-uodd", "wavedet-duo"])
def test_it_is_small_and_finds_an_urchin(name):
    assert (WEIGHTS / f"{name}.safetensors").stat().st_size <= 6_000_000
    detector = Detector.load(name)
    starfish = ("starfish",) if name.endswith("duo") else ()
    assert detector.names == ("holothurian", "echinus", "scallop", *starfish)

    rows, columns = np.mgrid[:225, :400]
    darkness = np.clip((20 - np.hypot(rows - 120, columns - 250)) / 10, 0, 0.85)
    seabed = np.random.default_rng(0).normal((70, 160, 120), 4, (225, 400, 3))
    result = next(detector.predict((seabed * (1 - darkness[..., None])).astype(np.uint8), 0.1))
    assert detector.names[result.labels[0]] == "echinus"
    assert result.boxes[0].reshape(2, 2).mean(0) == pytest.approx([250, 120], abs=5)


def map50(shared, name, precision=None):
    data = shared / "data" / name.partition("-")[2]
    return Detector.load(name, precision=precision).val(data).map50


def test_wavedet_keeps_its_accuracy(shared):
    assert map50(shared, "wavedet-uodd") >= 0.45
    assert map50(shared, "wavedet-duo") >= 0.64


def test_suyolo_keeps_its_accuracy_in_integers_too(shared):
    exact = map50(shared, "suyolo-uodd")
    assert exact >= 0.35
    assert map50(shared, "suyolo-uodd", "int8") >= exact - 0.005
    assert map50(shared, "suyolo-uodd", "int5") >= exact - 0.01
    assert map50(shared, "suyolo-duo", "int5") >= 0.65
