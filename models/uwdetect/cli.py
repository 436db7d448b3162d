"""The `uwdetect` command."""

import importlib
import sys

import typer

from uwdetect.errors import InputError, TrainingDiverged
from uwdetect.terminal import stderr

COMMANDS = ("demo", "check", "train", "val", "predict", "export", "profile")

app = typer.Typer(
    help="Train, validate and run the underwater detectors SU-YOLO and WaveDet.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    app.command()(getattr(importlib.import_module(f"uwdetect.commands.{_name}"), _name))


def main() -> None:
    # A class name that the terminal cannot encode must not lose the results.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="uwdetect")
    except (InputError, TrainingDiverged, OSError) as error:
        stderr.print(f"error: {error}")
        sys.exit(1)
