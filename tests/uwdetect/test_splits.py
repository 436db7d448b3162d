"""No score comes from images that were trained on, or from their neighbours."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwdetect import Detector, InputError, load_dataset
from uwdetect.data.dataset import load_split, open_splits
from uwdetect.data.readers.holdout import hold_out
from uwdetect.data.readers.records import Annotation, Box, Entry
from uwdetect.media.images import write_image
from uwdetect.networks.provenance import FIRST_SPLIT_RULE

QUICK = {"size": 64, "batch": 8, "epochs": 1, "plots": False}


def labelled(root, stems):
    for stem in stems:
        (root / stem).parent.mkdir(parents=True, exist_ok=True)
        write_image(root / f"{stem}.png", np.zeros((4, 4, 3), np.uint8))
        (root / f"{stem}.txt").write_text("0 .5 .5 .5 .5")
    return root


def stems(path, split):
    return [sample.path.stem for sample in load_dataset(path, split)]


def held(names, empty=()):
    def entry(name):
        boxes = [] if name in empty else [Box(0, (0, 0, 1, 1), "")]
        return Entry(Path(f"{name}.jpg"), Path(f"{name}.txt"), lambda: Annotation(boxes, False))

    return {entry.path.stem for entry in hold_out([entry(name) for name in names])}


def test_the_seeded_split_is_fixed_for_good(tmp_path):
    labelled(tmp_path, "abcdefghij")
    assert stems(tmp_path, "val") == ["a", "i"]
    assert sorted(stems(tmp_path, "train") + stems(tmp_path, "val")) == stems(tmp_path, "all")
    assert held(map(str, range(250))) == set(map(str, [*range(50, 75), *range(125, 150)]))
    with pytest.raises(InputError, match="no 'test' split"):
        load_dataset(tmp_path, "test")


PATTERNS = ["{}", "GX010203_{}", "frame_{:06}_cam1", "{:04}_1080p", "dive_mp4-{}_jpg.rf.0a1b"]


@pytest.mark.parametrize("pattern", [*PATTERNS, "a{1:07x}-frame{0}"])
def test_consecutive_frames_stay_together(pattern):
    names = [pattern.format(number, number * 7919 % 16**7) for number in range(1000)]
    chosen = held(names)
    sides = np.array([name in chosen for name in names]).reshape(-1, 25)
    assert sides.sum() == 200 and (sides == sides[:, :1]).all()


@pytest.mark.parametrize("step", [5, 25, 125, 1000])
def test_any_step_in_the_numbers_gives_about_a_fifth(step):
    assert 70 <= len(held(f"frame{number * step}" for number in range(500))) <= 130


@given(st.sampled_from(PATTERNS), st.integers(0, 1), st.integers(65, 400), st.integers(1, 400))
def test_adding_frames_moves_none_to_val(pattern, first, count, more):
    names = [pattern.format(first + number) for number in range(count + more)]
    assert held(names) & set(names[:count]) <= held(names[:count])


@given(st.lists(st.text("abcdef", min_size=8, max_size=8), min_size=30, unique=True))
def test_adding_photos_moves_none_to_val(names):
    assert held(names) & set(names[:20]) <= held(names[:20])


@pytest.mark.parametrize("pattern", [*PATTERNS, "img{}", "f{}"])
def test_a_set_of_any_size_has_both_splits(pattern):
    for count in range(2, 130):
        assert 1 <= len(held(map(pattern.format, range(count)))) <= max(1, 0.4 * count)


def test_val_gets_boxes_though_its_block_has_none():
    names = list(map(str, range(125)))
    assert held(names, empty=held(names)) > held(names)


def test_augmented_copies_stay_on_one_side(tmp_path):
    labelled(tmp_path, [f"{name}_jpg.rf.{copy}" for name in "abcde" for copy in range(3)])
    val = [stem[0] for stem in stems(tmp_path, "val")]
    assert val and all(val.count(name) == 3 for name in val)


@pytest.mark.parametrize(
    ("config", "val", "test"),
    [
        ("train: a\nval: a", "ai", ""),
        ("train: a\nval: ./link/\ntest: a", "ai", ""),
        ("train: a\ntest: b", "ai", "xy"),
        ("train: a\nval: b\ntest: b", "ai", "xy"),
        ("train: a\nval: a\ntest: b", "ai", "xy"),
        ("train: [a, b]\nval: b", "xy", ""),
        ("train: a\nval: [a, b]", "xy", ""),
    ],
)
def test_splits_share_no_image(tmp_path, config, val, test):
    labelled(labelled(tmp_path / "a", "abcdefghij").parent / "b", "xy")
    (tmp_path / "link").symlink_to("a")
    (tmp_path / "data.yaml").write_text(config)
    assert stems(tmp_path, "val") == list(val)
    assert stems(tmp_path, "train") == [stem for stem in "abcdefghij" if stem not in val]
    assert open_splits(tmp_path).for_scoring == ("test" if test else "val")
    assert (
        stems(tmp_path, "test") == list(test) if test else "test" not in open_splits(tmp_path).names
    )


def test_a_linked_folder_counts_once(tmp_path):
    labelled(tmp_path / "dive", "abcdefghij")
    (tmp_path / "a-link").symlink_to("dive")
    assert [sample.path.parent.name for sample in load_dataset(tmp_path, "all")] == ["dive"] * 10
    assert stems(tmp_path, "val") == ["a", "i"]


def test_splits_that_are_links_into_the_set(tmp_path):
    labelled(labelled(tmp_path / "raw/1", "abc").parent / "2", "xy")
    (tmp_path / "train").symlink_to("raw/1")
    (tmp_path / "val").symlink_to("raw/2")
    assert (stems(tmp_path, "train"), stems(tmp_path, "val")) == (list("abc"), list("xy"))


def test_the_folder_of_one_split_is_not_split_again(tmp_path):
    assert stems(labelled(tmp_path / "valid", "abc"), "val") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("folder", "names", "trained"),
    [
        ("default", "vx", True),
        ("dive 2", "xy", True),
        ("holdout", "xy", False),
        ("raw", "av", False),
    ],
)
def test_a_subset_beside_the_splits(tmp_path, folder, names, trained):
    labelled(tmp_path, ["Train/a", "Validation/v", *(f"{folder}/{name}" for name in names)])
    train = load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, "all")) == 4 and len(train) == (3 if trained else 1)
    assert [(folder in what, count) for what, count in train.repairs.items()] == [(True, 2)]


def test_the_first_releases_splits_can_still_be_made(tmp_path):
    def first_val(root):
        return [s.path.stem for s in load_split(open_splits(root), "val", FIRST_SPLIT_RULE)]

    assert first_val(labelled(tmp_path / "a", map(str, range(20)))) == ["0", "10", "2", "3"]
    assert first_val(labelled(tmp_path / "b", ["train/a", "train/b", "test/c"])) == ["c"]


def tiny():
    return Detector.load("suyolo", device="cpu", width=0.125, time_steps=2)


def test_a_model_knows_the_images_that_it_has_seen(scenes, tmp_path, capsys):
    detector, data = tiny(), shutil.copytree(scenes, tmp_path / "set")
    detector.train(data, out=tmp_path / "run", **QUICK)
    assert len(detector.val(data).evidence.images) == 6
    assert "6 of these images chose this checkpoint" in capsys.readouterr().err

    # The set is exported again, with other names and another split.
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        (data / kind / f"train/0000.{suffix}").rename(data / kind / f"val/moved.{suffix}")
        shutil.copytree(data / kind / "val", data / kind / "test")
    (data / "data.yaml").write_text((data / "data.yaml").read_text() + "\ntest: images/test")
    portable = Detector.load(detector.export(tmp_path / "a.safetensors"))
    assert len(portable.val(data).evidence.images) == 6
    assert "1 images left out, as the model was trained on them" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"'test' split can be scored, as they chose this"):
        detector.val(data, "test")
    assert len(detector.val(data, "train").evidence.images) == 15
    assert len(detector.train(data, out=tmp_path / "run", **QUICK).metrics.evidence.images) == 6


def test_the_test_split_chooses_no_checkpoint_and_is_scored_by_default(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "set")
    (data / "data.yaml").write_text((data / "data.yaml").read_text().replace("val:", "test:"))
    detector = tiny()
    run = detector.train(data, out=tmp_path / "run", **QUICK)
    assert len(run.metrics.evidence.images) == len(load_dataset(data, "val"))
    assert len(detector.val(data).evidence.images) == 6
    assert not detector.network.provenance.validated_on & set(load_dataset(data, "test").digests)


def test_copies_of_val_images_are_not_trained_on(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "set")
    shutil.copy(data / "images/val/0000.jpg", data / "images/train/0003.jpg")
    detector = tiny()
    detector.train(data, out=tmp_path / "run", **QUICK)
    seen = detector.network.provenance
    assert (len(seen.trained_on), len(seen.validated_on)) == (15, 6)
    for kind in ("images", "labels"):
        shutil.rmtree(data / kind / "val")
        shutil.copytree(data / kind / "train", data / kind / "val")
    with pytest.raises(InputError, match="train has copies of them"):
        tiny().train(data, out=tmp_path / "run", **QUICK)
