"""CSV files that spreadsheets open as they were meant."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@")


@contextmanager
def new_csv(path: Path, columns: Iterable[str]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Gives a function that writes rows, each a dictionary. Without the mark at the file's start,
    Excel would not read it as UTF-8."""
    with path.open("x", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()

        def write(rows: Iterable[dict[str, Any]]) -> None:
            writer.writerows({key: _as_text(x) for key, x in row.items()} for row in rows)
            file.flush()

        yield write


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a name such as `=1+1`, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value
