"""The `uwdetect` command."""

import importlib
import sys
import warnings
from importlib import metadata
from typing import Annotated, Any

import typer

from uwdetect.common.terminal import stderr, stdout
from uwdetect.errors import InputError, Notice, TrainingDiverged

COMMANDS = ("demo", "predict", "track", "check", "train", "val", "complete", "export", "profile")

app = typer.Typer(
    help="Find and count underwater animals with the detectors SU-YOLO and WaveDet, and train them "
    "on your own images. `uwdetect COMMAND --help` explains a command.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    app.command()(getattr(importlib.import_module(f"uwdetect.commands.{_name}"), _name))


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        # The package comes in two distributions: with the kernels, and without torch.
        found = (
            each
            for name in ("uwkernels", "uwdetect-runtime")
            for each in metadata.distributions(name=name)
        )
        stdout.print(f"uwdetect {next(found).version}")
        raise typer.Exit


@app.callback()
def _shared(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def _show_notices_plainly() -> None:
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *others: Any) -> None:
        stderr.print(f"note: {message}") if category is Notice else usual(
            message, category, *others
        )

    warnings.showwarning = show  # type: ignore[assignment]


def main() -> None:
    # A class name that the terminal cannot encode must not lose the results.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings():
            _show_notices_plainly()
            app(prog_name="uwdetect")
    except (InputError, TrainingDiverged, OSError) as error:
        stderr.print(f"error: {error}")
        sys.exit(1)
