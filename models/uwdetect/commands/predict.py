"""`uwdetect predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uwdetect.commands.options import (
    DEFAULT_MODEL,
    AnyModel,
    Batch,
    Classes,
    Conf,
    Denoise,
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
    given,
)
from uwdetect.networks.config import MAX_DETECTIONS, NMS_IOU


def predict(
    sources: Annotated[
        list[str],
        Argument(
            help="Images, videos, folders, patterns such as 'dive/*.jpg', or a camera's number or "
            "RTSP address."
        ),
    ],
    model: AnyModel = DEFAULT_MODEL,
    out: Out = Path("runs/predict"),
    conf: Conf = 0.25,
    classes: Classes = None,
    size: Size = None,
    tile: Tile = None,
    stride: Stride = 1,
    iou: Iou = NMS_IOU,
    max_detections: Annotated[
        int, Option(help="The most boxes in one image or tile. Reaching it is reported.")
    ] = MAX_DETECTIONS,
    pictures: Annotated[bool, Option(help="Save images and videos with their boxes.")] = True,
    txt: Annotated[
        bool,
        Option(
            "--txt",
            help="Save clean images with YOLO labels, to correct in CVAT or Label Studio and to "
            "train on.",
        ),
    ] = False,
    spikes: Annotated[
        bool, Option("--spikes", help="Save SU-YOLO's spikes before and after the denoiser.")
    ] = False,
    heat: Annotated[
        bool, Option("--heat", help="Save maps of where the detections come from (Grad-CAM).")
    ] = False,
    precision: Precision = None,
    frozen: Frozen = True,
    denoise: Denoise = None,
    device: Device = None,
    batch: Batch = None,
    threads: Threads = None,
) -> None:
    """Find animals in photos or video.

    Saves pictures with boxes, and every box in detections.csv and detections.jsonl. To count the
    animals in a video, use `track`.
    """
    from uwdetect.detector import Detector
    from uwdetect.prediction.saving import Outputs, folders_among, save_all
    from uwdetect.prediction.sources import expand, is_image_file

    # Before the model loads, so that a mistyped path is refused at once.
    items = [item for source in sources for item in expand(camera_or_path(source))]
    detector = Detector.load(
        model, device=device, precision=precision, threads=threads, **given(denoise=denoise)
    )
    outputs = Outputs(
        pictures, txt, detector.views(spikes, heat, conf, size), folders_among(sources)
    )
    failures = Failures()
    results = detector.predict(
        items, conf, iou=iou, size=size, classes=class_list(classes, detector.names), tile=tile,
        stride=stride, batch=batch, max_detections=max_detections, frozen=frozen,
        on_error=failures.report,
    )  # fmt: skip
    save_all(results, out, outputs, total=len(items) if all(map(is_image_file, items)) else None)
    failures.exit_if_any()
