"""The docs' examples run, their commands parse, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

from clips import write_clip
from uwdetect import Detector
from uwdetect.commands.app import app
from uwdetect.data.scenes import write_scenes
from uwdetect.media.images import read_image
from uwdetect.video import camera
from uwdetect.video.reading import read_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def _readers_files(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "my-set", {"train": 4, "val": 2})
    shutil.copytree("my-set/images/val", "dive")
    shutil.copy("dive/0000.jpg", "photo.jpg")
    clip = write_clip(tmp_path / "transect.mp4", [read_image(tmp_path / "photo.jpg")] * 4)
    monkeypatch.setattr(camera, "read_camera", lambda _: read_video(clip))
    if page.name == "deploy.md":
        Detector.load("suyolo-uodd").export("urchins.safetensors")


@pytest.mark.usefixtures("_readers_files")
def test_examples_run(page):
    assert not blocks(page, "py")  # which would go unrun
    for example in blocks(page, "python"):
        exec(example, {})


def test_commands_parse(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", "")
    quoted = re.findall(r"`(uwdetect [a-z]+ [^`]*)`", page.read_text(encoding="utf-8"))
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"\buwdetect [a-z].*", text) + quoted:
        _, name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
