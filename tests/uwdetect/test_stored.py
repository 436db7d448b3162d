"""Files that were written in each released format still open, and mean the same.

Never write an archive again: a new format gets a new one. Their weights repeat, to compress well.
"""

import tarfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

from uwdetect import Detector
from uwdetect.training.state import STATE, State

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("form", ["suyolo-fp32", "suyolo-int8", "wavedet-fp32"])
def test_checkpoints_and_portable_files_give_the_same_maps(stored, form):
    expected = safetensors.torch.load_file(stored / "expected.safetensors")
    model, precision = form.split("-")
    for path in (stored / model, stored / f"{form}.safetensors"):
        detector = Detector.load(path, device="cpu", precision=precision)
        assert detector.names == ("scallop", "海胆")
        maps = detector.module()(expected["images"])
        torch.testing.assert_close(maps[-1], expected[form], rtol=0, atol=2e-4)


@pytest.mark.parametrize("model", ["suyolo", "wavedet"])
def test_a_training_state_opens_whole_and_resumes(stored, model, tmp_path):
    State.load(stored / model).save(tmp_path)
    again, first = (safetensors.torch.load_file(at / STATE) for at in (tmp_path, stored / model))
    torch.testing.assert_close(again, first, rtol=0, atol=0)

    run = Detector.load(model, device="cpu").train(stored / "set", resume=tmp_path)
    assert [row["epoch"] for row in run.history] == [1, 2]
