"""Finding the files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from uwdetect.errors import InputError

SUFFIXES = (".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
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


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def find_images(folder: Path, recursive: bool = False) -> list[Path]:
    """The images in `folder`, sorted."""
    found = [at / name for at, names in walk(folder, recursive) for name in names if is_image(name)]
    if not found:
        raise InputError(f"{folder}: no images ({', '.join(SUFFIXES)}) in this folder")
    return found
