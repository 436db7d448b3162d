"""Files that were written in each released format still open, and mean the same.

Never write an archive again: a new format gets a new one. Their weights repeat, to compress well.
"""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from uwdetect import Detector
from uwdetect.media.images import write_image
from uwdetect.networks.provenance import file_digests
from uwdetect.training.state import FORMAT, STATE, State

STORED = Path(__file__).with_name("stored")
ARCHIVES = sorted(STORED.glob("format-*.tar.xz"))  # a state-*.tar.xz holds a training state alone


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


@pytest.mark.parametrize("form", ["suyolo-fp32", "suyolo-int8", "wavedet-fp32"])
def test_portable_files_of_format_2_give_those_maps_too(stored, form, tmp_path):
    with tarfile.open(STORED / "frozen-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = safetensors.torch.load_file(stored / "expected.safetensors")
    maps = Detector.load(tmp_path / f"{form}.safetensors", device="cpu").module()(
        expected["images"]
    )
    torch.testing.assert_close(maps[-1], expected[form], rtol=0, atol=2e-4)


@pytest.mark.parametrize("model", ["suyolo", "wavedet"])
def test_a_training_state_opens_whole_and_resumes(stored, model, tmp_path):
    State.load(stored / model).save(tmp_path)
    again, first = (safetensors.torch.load_file(at / STATE) for at in (tmp_path, stored / model))
    torch.testing.assert_close(again, first, rtol=0, atol=0)

    run = Detector.load(model, device="cpu").train(stored / "set", resume=tmp_path)
    assert [row["epoch"] for row in run.history] == [1, 2]


def test_a_state_between_checkpoints_resumes(stored, tmp_path):
    with tarfile.open(STORED / "state-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    state = State.load(tmp_path)
    assert (state.step, state.validated_step, state.losses) == (3, 2, [[1.5, 2.5, 3.5]])
    run = Detector.load("suyolo", device="cpu").train(stored / "set", resume=tmp_path)
    assert run.history[-1]["epoch"] == 4


def test_a_first_format_run_keeps_the_split_that_it_began_with(stored, tmp_path):
    data, folder = tmp_path / "set", shutil.copytree(stored / "suyolo", tmp_path / "run")
    data.mkdir()
    shutil.copy(stored / "set/classes.txt", data)
    for number in range(20):
        write_image(data / f"{number}.png", np.full((8, 8, 3), number, np.uint8))
        (data / f"{number}.txt").write_text("0 .5 .5 .5 .5")
    header, tensors = FORMAT.read(folder / STATE)
    FORMAT.write(folder / STATE, header | {"counts": [16, 16, 4, 4]}, tensors)
    assert FORMAT.read(folder / STATE)[0]["format_version"] == 1
    before = Detector.load(folder, device="cpu").val(data)

    detector = Detector.load("suyolo", device="cpu")
    for _ in range(2):  # the second time from today's format
        detector.train(data, resume=folder)
        held = file_digests([data / f"{number}.png" for number in (0, 10, 2, 3)])
        assert detector.network.provenance.validated_on == set(held)
    assert len(before.evidence.images) == len(detector.val(data).evidence.images) == 4


@pytest.mark.parametrize("form", ["suyolo-fp32", "suyolo-int8"])
def test_portable_files_detect_the_same_without_pytorch(stored, form):
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    (ours,) = Detector.load(stored / f"{form}.safetensors")(image, 0)
    (expected,) = Detector.load(stored / "suyolo", device="cpu", precision=form[-4:])(image, 0)
    assert len(ours) == len(expected) > 0
    np.testing.assert_allclose(ours.scores, expected.scores, rtol=1e-3)
