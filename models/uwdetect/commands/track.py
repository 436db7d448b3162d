"""`uwdetect track`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uwdetect.commands.options import (
    DEFAULT_MODEL,
    AnyModel,
    Batch,
    Classes,
    Device,
    Failures,
    Frozen,
    Iou,
    Out,
    Precision,
    Size,
    Stride,
    Threads,
    Tile,
    camera_or_path,
    class_list,
)
from uwdetect.common.terminal import stdout
from uwdetect.networks.config import NMS_IOU


def track(
    sources: Annotated[
        list[str], Argument(help="Videos, folders of them, or a camera's number or RTSP address.")
    ],
    model: AnyModel = DEFAULT_MODEL,
    out: Out = Path("runs/track"),
    conf: Annotated[
        float, Option(help="An animal counts if it scores above this in most of its frames.")
    ] = 0.25,
    classes: Classes = None,
    size: Size = None,
    tile: Tile = None,
    stride: Stride = 1,
    iou: Iou = NMS_IOU,
    pictures: Annotated[bool, Option(help="Save each video with the animals' numbers.")] = True,
    precision: Precision = None,
    frozen: Frozen = True,
    device: Device = None,
    batch: Batch = None,
    threads: Threads = None,
) -> None:
    """Count each animal in a video once.

    Follows the animals while the camera moves. Saves tracks.csv, with a row for each; the counts by
    class; a plot of sightings; a sheet of crops to check by eye; and the video with their numbers.
    """
    from uwdetect.detector import Detector
    from uwdetect.prediction.result import in_words
    from uwdetect.tracking.surveying import videos_among

    videos = videos_among(map(camera_or_path, sources))  # so that a wrong path is refused at once
    detector = Detector.load(model, device=device, precision=precision, threads=threads)
    failures = Failures()
    survey = detector.track(
        videos, conf, iou=iou, size=size, classes=class_list(classes, detector.names), tile=tile,
        stride=stride, batch=batch, frozen=frozen, on_error=failures.report, out=out,
        pictures=pictures,
    )  # fmt: skip
    stdout.print(
        f"counted {len(survey)} animal(s): {in_words(survey.counts)}; saved to {survey.folder}"
    )
    failures.exit_if_any()
