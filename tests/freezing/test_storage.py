"""`save` and `load`."""

import copy
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn as tnn

import uwkernels
from battery import exact_images, settle
from programs import assert_equal
from suyolo import SUYOLO
from uwkernels import freeze, nn
from uwkernels.freezing.program.functions import FUNCTIONS
from uwkernels.freezing.runtime.operations import OPERATIONS
from uwkernels.freezing.storage.reader import from_data
from uwkernels.freezing.storage.writer import to_data

STORED = Path(__file__).parents[1] / "uwdetect/stored"


class Result(NamedTuple):
    scores: torch.Tensor
    extras: dict


class Classifier(tnn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = tnn.Conv2d(3, 8, 3, padding=1), tnn.BatchNorm2d(8)
        self.second, self.head = tnn.Conv2d(8, 8, 1), tnn.Linear(8, 4)
        self.fire = nn.LIF(threshold=0.25)

    def forward(self, x, gain):
        steps, images = x.shape[:2]
        spikes = self.fire(self.norm(self.first(x.flatten(0, 1))).unflatten(0, (steps, images)))
        currents = self.second(spikes.flatten(0, 1))
        currents[:, :2] *= gain
        tokens = (currents > 0).float().flatten(2).transpose(1, 2)
        scores = self.head(tokens).view(steps, images, -1, 4).sum((0, 2))
        return Result(scores, {"rate": spikes[..., ::2].sum(), "name": "海胆"})


@pytest.fixture
def classifier():
    x, model = exact_images(3, 2, 3, 6, 6), Classifier().eval()
    model.norm.eps = 2**-10
    model.norm.running_var.fill_(1 - model.norm.eps)
    for weight in model.parameters():
        weight.data = (weight.data * 32).round() / 32
    return model, (x, torch.tensor(2.0))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_loaded_model_gives_the_same_at_other_sizes(classifier, real_device, precision, tmp_path):
    frozen = freeze(*classifier, precision)
    uwkernels.save(frozen, tmp_path / "a.safetensors")
    loaded = uwkernels.load(tmp_path / "a.safetensors", real_device)
    x, gain = exact_images(5, 1, 3, 4, 9), torch.tensor(-1.0)
    actual, expected = loaded(x.to(real_device), gain.to(real_device)), frozen(x, gain)
    torch.testing.assert_close(actual.scores.cpu(), expected.scores)
    assert actual.extras == expected.extras
    assert str(loaded.report()) == str(frozen.report())
    uwkernels.save(loaded, tmp_path / "b.safetensors")
    assert_equal(uwkernels.load(tmp_path / "b.safetensors")(x, gain).scores, expected.scores)
    with pytest.raises(ValueError, match=r"saved for inputs like \[3, 2, 3, 6, 6\]"):
        loaded(x[0].to(real_device), gain)


def test_any_damage_is_a_clear_error(classifier, tmp_path):
    path = tmp_path / "a.safetensors"
    uwkernels.save(freeze(*classifier), path)
    whole, expected = path.read_bytes(), uwkernels.load(path)(*classifier[1]).scores
    for place in range(0, len(whole), len(whole) // 150):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for data in (whole[:place], flipped):
            path.write_bytes(data)
            try:
                loaded = uwkernels.load(path)
            except ValueError as error:
                assert str(path) in str(error)
            else:  # such as a name in the metadata that nothing reads
                assert_equal(loaded(*classifier[1]).scores, expected)


class Branching(tnn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Transforming(tnn.Module):
    def forward(self, x):
        return torch.fft.fft(x).real


@pytest.mark.parametrize(
    ("part", "cause"), [(Branching(), "1 .* decides on the values"), (Transforming(), "1 .*fft")]
)
def test_what_no_file_can_hold_is_named_and_the_old_file_stays(part, cause, tmp_path):
    path = tmp_path / "a.safetensors"
    path.write_text("earlier")
    with pytest.raises(ValueError, match=f"save: {cause}"):
        uwkernels.save(freeze(tnn.Sequential(nn.IF(), part), torch.rand(2, 4)), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.fixture(scope="module")
def detector_data():
    x = exact_images(1, 3, 32, 32)
    return to_data(freeze(settle(SUYOLO(2, 0.125), x), x))


def places(tree):
    """Each list or dictionary within, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@settings(max_examples=150)
@given(data=st.data())
def test_any_changed_step_is_an_error_or_runs(detector_data, data):
    program, tensors = copy.deepcopy(detector_data[0]), detector_data[1]
    holder, key = data.draw(
        st.sampled_from([*places(data.draw(st.sampled_from(program["steps"])))])
    )
    small = st.integers(-2, 40)
    names = st.sampled_from([*OPERATIONS, *tensors, {}])
    holder[key] = data.draw(st.none() | small | st.lists(small, max_size=2) | names | st.floats())
    try:
        model = from_data(program, tensors, torch.device("cpu"), "fp32")
    except ValueError as error:
        assert "\n" not in str(error)
        return
    try:
        maps = model(torch.zeros(1, 3, 32, 32))
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return  # from an operation's own checks; what must not happen is a crash
    assert len(maps) == 2


def test_a_stored_file_opens_and_means_the_same(tmp_path):
    """Never write this archive again: a new format gets a new one."""
    with tarfile.open(STORED / "frozen-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = safetensors.torch.load_file(tmp_path / "expected.safetensors")
    loaded = uwkernels.load(tmp_path / "classifier.safetensors")
    assert_equal(loaded(expected["x"], expected["gain"]).scores, expected["scores"])
    assert set((tmp_path / "operations.txt").read_text().split()) <= {*FUNCTIONS, *OPERATIONS}
