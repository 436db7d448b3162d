"""Finding the files in a folder."""

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from uwdetect.errors import InputError

IMAGE_SUFFIXES = (".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
VIDEO_SUFFIXES = (
    *(".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
)
# A file that marks the output of each command: predict, track, train, val and check.
RESULT_FILES = {
    "detections.jsonl",
    "sightings.png",
    "state.safetensors",
    "pr_curves.png",
    "findings.txt",
}
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def walk(folder: Path, recursive: bool = True) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, sorted, without the system's, such as `._a.jpg`."""
    pending = [(folder, frozenset[str]())]
    while pending:
        folder, above = pending.pop()
        real = os.path.realpath(folder)
        if real in above:  # a link to a parent
            continue
        with os.scandir(folder) as listing:
            entries = {e.name: e.is_dir() for e in listing if not e.name.startswith(".")}
        yield folder, sorted(name for name, is_dir in entries.items() if not is_dir)
        inner = (name for name, is_dir in entries.items() if is_dir and name not in SYSTEM_FOLDERS)
        if recursive:
            pending += [(folder / name, above | {real}) for name in sorted(inner, reverse=True)]


def walk_past_results(root: Path, under: Path) -> Iterator[tuple[Path, list[str]]]:
    """`walk`, without the folders below `under` that our commands wrote."""
    results = None
    for folder, names in walk(root):
        if folder != root and folder.is_relative_to(under) and RESULT_FILES.intersection(names):
            results = folder
        if results is None or not folder.is_relative_to(results):
            yield folder, names


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def real_paths(paths: Iterable[Path]) -> list[str]:
    """Each path without its links, so that two names of one file are equal."""
    real_folder = functools.cache(os.path.realpath)
    return [
        os.path.realpath(path) if os.path.islink(path) else f"{real_folder(folder)}/{name}"
        for path in map(str, paths)
        for folder, name in [os.path.split(path)]
    ]


def find_images(folder: Path) -> list[Path]:
    """The images in `folder` and its subfolders, sorted."""
    found = [at / name for at, names in walk(folder) for name in names if is_image(name)]
    if not found:
        raise InputError(f"{folder}: no images ({', '.join(IMAGE_SUFFIXES)}) in this folder")
    return found


def find_footage(folder: Path) -> list[Path]:
    """The images and videos in `folder` and its subfolders, sorted; once, if links lead to one."""
    listed = ((at, name) for at, names in walk_past_results(folder, folder) for name in names)
    paths = [at / name for at, name in listed if is_image(name) or is_video(name)]
    root, chosen = os.path.realpath(folder), {}
    for path, real in zip(paths, real_paths(paths), strict=True):
        if real not in chosen or real == f"{root}/{path.relative_to(folder)}":  # its own name
            chosen[real] = path
    if not chosen:
        raise InputError(f"{folder}: no images or videos in this folder or its subfolders")
    kept = set(chosen.values())
    return [path for path in paths if path in kept]
