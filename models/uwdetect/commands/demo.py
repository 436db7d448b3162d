"""`uwdetect demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import Out
from uwdetect.common.extras import check_torch


def demo(
    out: Out = Path("runs/demo"),
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Try it all out in about a minute.

    Trains a tiny SU-YOLO on generated scenes, draws its detections, and times it.
    """
    check_torch("the demo")
    from uwdetect.measuring.demo import run_demo

    run_demo(out, minutes, device)
