"""`uwdetect export`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import Conf, Denoise, Device, Iou, Model, Precision, given
from uwdetect.common.option_checks import require
from uwdetect.common.terminal import stdout
from uwdetect.networks.config import NMS_IOU


def export(
    model: Model,
    out: Annotated[
        Path | None,
        Option(help="A new .onnx or .safetensors file, or a folder. Default: runs/export."),
    ] = None,
    format: Annotated[
        str | None,
        Option(
            help="onnx, or frozen for a portable file. Default: by --out's suffix, or onnx in fp32."
        ),
    ] = None,
    precision: Precision = None,
    conf: Conf = 0.25,
    iou: Iou = NMS_IOU,
    nms: Annotated[
        bool,
        Option(
            help="ONNX: pick boxes by --conf and --iou inside the model, or else give every box."
        ),
    ] = True,
    size: Annotated[
        str | None,
        Option(
            help="ONNX: fix the input's size, as 640 or as width by height, 640x384. Default: any."
        ),
    ] = None,
    batch: Annotated[int, Option(help="ONNX: the number of images in the input.")] = 1,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Save a detector to run without PyTorch.

    ONNX suits other runtimes. A portable .safetensors file keeps SU-YOLO's fast spike kernels, for
    uwdetect and for the C library.
    """
    from uwdetect.detector import Detector

    sides = _sides(size)
    detector = Detector.load(model, device=device, precision=precision, **given(denoise=denoise))
    path = detector.export(out, format=format, conf=conf, iou=iou, nms=nms, size=sides, batch=batch)
    stdout.print(f"saved {path} ({path.stat().st_size / 1e6:.1f} MB)")


def _sides(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = re.split(r"\s*[x,\u00d7]\s*", size.strip().lower())
    is_valid = len(sides) <= 2 and all(side.isdecimal() and len(side) < 9 for side in sides)
    require(is_valid, "size", "a side, or a width and a height as in 640x384", size)
    return int(sides[0]), int(sides[-1])
