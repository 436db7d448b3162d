import signal

import pytest

from uwdetect import Detector
from uwdetect.data.scenes import write_scenes


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated data set. Tests must not change it."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 16, "val": 6})
    return root


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The run of a WaveDet that has learned `scenes` a little."""
    out = tmp_path_factory.mktemp("runs") / "train"
    options = {"epochs": 30, "batch": 4, "size": 96, "mosaic": 0, "val_every": 15}
    return Detector.load("wavedet", device="cpu").train(scenes, out=out, **options)


@pytest.fixture
def _default_signals():
    """A test run that was started in the background, or by nohup, ignores some."""
    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in defaults.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)
