"""Writing results without overwriting or half-writing anything."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

StrPath = str | os.PathLike[str]
MAX_STEM_BYTES = 200  # leaves room for a number and a suffix in a file name


def numbered(name: str) -> Iterator[str]:
    """`name`, `name-2`, `name-3` and so on."""
    yield name
    yield from (f"{name}-{n}" for n in itertools.count(2))


class NameGiver:
    """Stems for the files of one folder, which differ by more than case."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def give(self, wanted: str) -> str:
        wanted = os.fsencode(wanted)[:MAX_STEM_BYTES].decode(errors="ignore").lstrip(".") or "image"
        stem = next(stem for stem in numbered(wanted) if stem.casefold() not in self._given)
        self._given.add(stem.casefold())
        return stem


def with_parents(path: Path) -> Path:
    """`path`, once its folder exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def new_folder(wanted: StrPath) -> Path:
    """Creates `wanted` or, if that exists, the first free numbered folder beside it."""
    wanted = Path(wanted)
    if wanted.name in ("", ".."):
        wanted = wanted / "run"
    wanted.parent.mkdir(parents=True, exist_ok=True)
    names = numbered(wanted.name)
    while True:
        folder = wanted.with_name(next(names))
        try:
            folder.mkdir()  # atomic, so two runs that start together get a folder each
        except FileExistsError:
            continue
        return folder


def remove_partial_files(folder: Path) -> None:
    """Those that `write_atomically` leaves if its process is killed."""
    for path in folder.glob(".*.partial"):
        path.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either its old content or all of `data`."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
