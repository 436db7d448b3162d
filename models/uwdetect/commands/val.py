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
    given,
)
from uwdetect.config import NMS_IOU
from uwdetect.files import new_folder
from uwdetect.terminal import stdout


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
) -> None:
    """Measure a detector's mAP, precision, recall and F1, and plot its curves and confusions."""
    from uwdetect.detector import Detector
    from uwdetect.report import metrics_table

    detector = Detector.load(model, device=device, precision=precision, **given(denoise=denoise))
    metrics = detector.val(data, split, iou=iou, size=size, frozen=frozen)
    stdout.print(metrics_table(metrics))
    folder = new_folder(out)
    metrics.save(folder)
    stdout.print(f"plots and metrics.json are in {folder}")
