import json
import os

import pytest
import safetensors.torch
import torch

from uwdetect import Detector, InputError, checkpoint
from uwdetect.networks.config import PARTS, model_config
from uwdetect.networks.network import Network


@pytest.fixture
def path(tmp_path):
    config = model_config("suyolo", width=0.125, time_steps=2, readout="mean")
    checkpoint.save(Network(config, ("海胆", "[b]"), 96), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["uwdetect"]) | changes
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"uwdetect": json.dumps(header)})


def poison(path):
    network = checkpoint.load(path)
    network.model.down.conv.weight.data[0] = torch.nan
    checkpoint.save(network, path)


def test_a_header_may_lack_the_checksum_and_options(path):
    header = {"format_version": 1, "model": "suyolo", "names": ["a", "b"], "size": 96}
    header["config"] = {"width": 0.125, "time_steps": 2, "readout": "mean", "denoise": False}
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"uwdetect": json.dumps(header)})
    torch.testing.assert_close(checkpoint.load(path).state_dict(), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    "config",
    [model_config("wavedet"), model_config("suyolo", width=0.125, time_steps=3)],
    ids=lambda config: config.name,
)
@pytest.mark.parametrize("origins", [[2, None, 0], [None], [None, 1, None, None]], ids=str)
def test_other_classes_keep_their_scores(config, origins):
    old, images = Network(config, ("a", "b", "c"), 64), torch.rand(2, 3, 64, 64)
    for weight in old.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    new = old.with_classes(tuple(map(str, range(len(origins)))), origins)
    for before, after in zip(old.model(images), new.model(images), strict=True):
        torch.testing.assert_close(after[:, :64], before[:, :64])
        for row, origin in enumerate(origins, 64):
            if origin is None:
                assert after[:, row].mean() < -3  # the prior of an untrained class
            else:
                torch.testing.assert_close(after[:, row], before[:, 64 + origin])


def test_round_trip(path):
    network = checkpoint.load(path)
    assert (network.names, network.size, network.config.time_steps) == (("海胆", "[b]"), 96, 2)
    torch.testing.assert_close(network.state_dict(), safetensors.torch.load_file(path))
    assert network.config.denoise and not Detector.load(path, denoise=False).config.denoise


def test_a_failed_write_leaves_the_old_checkpoint(path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    before, network = path.read_bytes(), checkpoint.load(path)
    network.size = 128
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.save(network, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "or a damaged one"),
        (lambda path: path.write_bytes(b""), "or a damaged one"),
        (lambda path: torch.save({}, path), "not a uwdetect checkpoint"),
        (lambda path: safetensors.torch.save_file({}, path), "not a uwdetect checkpoint"),
        (lambda path: rewrite(path, format_version=2), "checkpoint format 2"),
        (lambda path: rewrite(path, names=["one"]), "weights do not fit"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x01"), "checksum"),
        (lambda path: rewrite(path, config={"width": 1e6}), "weights do not fit"),
        (poison, "is not finite"),
        (lambda path: path.unlink(), "no such file"),
    ],
)
def test_unusable_file_is_named(path, damage, cause):
    damage(path)
    with pytest.raises(InputError, match=rf"model\.safetensors: .*{cause}"):
        Detector.load(path)


def test_a_trained_model_keeps_its_shape(path):
    with pytest.raises(InputError, match="cannot change width"):
        Detector.load(path, width=1.0)


def test_rows_add_one_part_each():
    for count, row in enumerate("ABCDE"):
        config = model_config("wavedet", row=row)
        assert [getattr(config, part) for part in PARTS] == [True] * count + [False] * (4 - count)
    assert model_config("wavedet", row="a", orwnet=True).orwnet


def test_half_precision_keeps_what_does_not_fit(path):
    network, small = checkpoint.load(path), path.with_name("small.safetensors")
    extremes = network.model.encoder.conv.weight, network.model.down.conv.weight
    extremes[0].data *= 1e7
    extremes[1].data *= 1e-7
    checkpoint.save(network, small, half=True)
    loaded = checkpoint.load(small)
    assert small.stat().st_size < 0.7 * path.stat().st_size
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=2**-11, atol=2**-25)
    assert torch.equal(loaded.model.down.conv.weight, extremes[1])


def test_a_filter_can_take_the_denoisers_place(path):
    assert checkpoint.load(path, "gaussian").model.filter is not None
    with pytest.raises(InputError, match="denoise must be"):
        checkpoint.load(path, "median")
