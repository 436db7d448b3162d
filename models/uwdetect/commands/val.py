"""`uwdetect val`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import (
    AnyModel,
    Data,
    Denoise,
    Device,
    Frozen,
    Iou,
    Out,
    Precision,
    Size,
    Threads,
    given,
)
from uwdetect.common.files import new_folder
from uwdetect.common.terminal import stdout
from uwdetect.networks.config import NMS_IOU


def val(
    data: Data,
    model: AnyModel,
    split: Annotated[
        str | None,
        Option(help="train, val, test or all. Default: val, or test in a set without val."),
    ] = None,
    out: Out = Path("runs/val"),
    size: Size = None,
    iou: Iou = NMS_IOU,
    precision: Precision = None,
    frozen: Frozen = True,
    denoise: Denoise = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Score a detector on labelled images.

    Measures mAP, precision, recall and F1. Saves them with plots, and with the worst images beside
    their true boxes.
    """
    from uwdetect.common.tables import metrics_table
    from uwdetect.detector import Detector

    detector = Detector.load(
        model, device=device, precision=precision, threads=threads, **given(denoise=denoise)
    )
    metrics = detector.val(data, split, iou=iou, size=size, frozen=frozen)
    stdout.print(metrics_table(metrics))
    folder = new_folder(out)
    metrics.save(folder)
    stdout.print(f"plots and metrics.json are in {folder}")
