"""`uwdetect demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import Out


def demo(
    out: Out = Path("runs/demo"),
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Train a tiny SU-YOLO on generated scenes, and time it."""
    from uwdetect.demo import run_demo

    run_demo(out, minutes, device)
