"""`uwdetect val`."""

from typing import Annotated

from typer import Option

from uwdetect.commands.options import Data, Denoise, Device, Frozen, Iou, Model, Size, given
from uwdetect.config import NMS_IOU
from uwdetect.terminal import stdout


def val(
    data: Data,
    model: Model,
    split: Annotated[str, Option(help="train, val or test.")] = "val",
    size: Size = None,
    iou: Iou = NMS_IOU,
    frozen: Frozen = True,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Measure a detector's COCO mAP."""
    from uwdetect.detector import Detector
    from uwdetect.report import metrics_table

    detector = Detector.load(model, device=device, **given(denoise=denoise))
    stdout.print(metrics_table(detector.val(data, split, iou=iou, size=size, frozen=frozen)))
