import shutil
import subprocess
import sys

import pytest

from uwdetect import InputError
from uwdetect.commands.check import check
from uwdetect.data.audit import audit
from uwdetect.media.images import read_image


def test_a_clean_set_is_counted_and_drawn_without_torch(scenes, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from uwdetect.commands.app import main; main()"
    command = [sys.executable, "-c", code, "check", "--data", scenes, "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ["images", "16", "6"] in [line.split() for line in done.stdout.splitlines()]
    assert read_image(tmp_path / "out/train.jpg").shape[1] > 2000


def test_every_problem_is_listed_in_one_pass(scenes, tmp_path, capsys):
    root = shutil.copytree(scenes, tmp_path / "set")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: ['[/b]', b, c]")
    (root / "labels/train/0001.txt").write_text("\n9 .5 .5 .1 .1")
    (root / "labels/train/0002.txt").write_text("0 .5")
    (root / "images/val/0003.jpg").write_bytes((root / "images/val/0003.jpg").read_bytes()[:3000])
    shutil.copy(root / "images/train/0000.jpg", root / "images/val/0000.jpg")
    with pytest.raises(InputError, match="has 3 problem"):
        check(root, out=tmp_path / "out")
    printed, listed = capsys.readouterr().out, (tmp_path / "out/findings.txt").read_text()
    assert "[/b]" in printed
    for part in ("0001.txt, line 2", "0002.txt, line 1", "0003.jpg: not an", "also in train: 1"):
        assert part in printed and part in listed


@pytest.mark.parametrize(
    ("folder", "split", "boxes"),
    [("urpc2020_voc_size_added", "train", 13), ("urpc2018_coco_excerpt", "val", 19)],
)
def test_real_annotations_without_images_are_counted(shared, folder, split, boxes):
    found = audit(shared / "data/formats" / folder)[split]
    (problem,) = found.findings.problems
    assert found.boxes.total() == boxes and "has no images" in problem
