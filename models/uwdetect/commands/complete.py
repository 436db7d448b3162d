"""`uwdetect complete`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import AnyModel, Classes, Data, Device, Out, Size, class_list
from uwdetect.common.terminal import stdout


def complete(
    data: Data,
    model: AnyModel,
    out: Out = Path("runs/complete"),
    conf: Annotated[float, Option(help="The lowest score at which a box is added.")] = 0.5,
    size: Size = None,
    classes: Classes = None,
    device: Device = None,
) -> None:
    """Add the boxes that training labels miss.

    Copies the data set, and adds the model's detections to its training split wherever no label
    is. The validation and test labels stay as they are.
    """
    from uwdetect.detector import Detector

    detector = Detector.load(model, device=device)
    wanted = class_list(classes, detector.names)
    folder = detector.complete(data, conf, size=size, classes=wanted, out=out)
    stdout.print(f"the completed data set is in {folder}")
