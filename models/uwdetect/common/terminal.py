"""Messages and progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

# No markup or emoji codes: class and file names are the user's text.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def progress_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        refresh_per_second=4,
        disable=not stderr.is_terminal,
    )


@contextmanager
def stage(description: str) -> Iterator[None]:
    """For slow work whose length is unknown: a line, and in a terminal a running clock."""
    stderr.print(description)
    hidden = not stderr.is_terminal
    with Progress(
        BarColumn(), TimeElapsedColumn(), console=stderr, transient=True, disable=hidden
    ) as bar:
        bar.add_task(description, total=None)
        yield
