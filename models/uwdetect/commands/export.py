"""`uwdetect export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import Conf, Denoise, Device, Iou, Model, Precision, given
from uwdetect.config import NMS_IOU
from uwdetect.terminal import stdout


def export(
    model: Model,
    out: Annotated[
        Path | None,
        Option(help="A new .onnx or .safetensors file, or a folder. Default: runs/export."),
    ] = None,
    format: Annotated[
        str | None, Option(help="onnx or frozen. Default: by --out's suffix, or onnx in fp32.")
    ] = None,
    precision: Precision = None,
    conf: Conf = 0.25,
    iou: Iou = NMS_IOU,
    nms: Annotated[
        bool, Option(help="ONNX: include --conf and --iou, or give every cell's box and scores.")
    ] = True,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Save a detector for ONNX Runtime, or frozen, as one portable file."""
    from uwdetect.detector import Detector

    detector = Detector.load(model, device=device, precision=precision, **given(denoise=denoise))
    path = detector.export(out, format=format, conf=conf, iou=iou, nms=nms)
    stdout.print(f"saved {path} ({path.stat().st_size / 1e6:.1f} MB)")
