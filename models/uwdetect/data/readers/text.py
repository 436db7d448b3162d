"""Text files, within limits."""

from pathlib import Path, PurePosixPath

from uwdetect.errors import InputError

MAX_TEXT_BYTES = 32 << 20


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    if path.stat().st_size > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB for such a file")
    return path.read_bytes()


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    try:
        lines = read_bytes(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    return [(n, line) for n, line in enumerate(map(str.strip, lines), 1) if line]


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        hint = "; write decimals with a point" if "," in text else ""
        raise ValueError(f"{text[:30]!r} is not a number{hint}") from None


def portable(path: str) -> PurePosixPath:
    """A path written on any system."""
    return PurePosixPath(path.replace("\\", "/"))
