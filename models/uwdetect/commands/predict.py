"""`uwdetect predict`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from uwdetect.commands.options import (
    AnyModel,
    Conf,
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
from uwdetect.stopping import StopRequest
from uwdetect.terminal import progress_bar, stderr, stdout

if TYPE_CHECKING:
    from uwdetect.detector import Detector
    from uwdetect.prediction.saving import Views
    from uwdetect.result import Result

DEFAULT_MODEL = "wavedet-uodd"


def predict(
    sources: Annotated[
        list[str], Argument(help="Images, videos, folders, or a camera's number or RTSP address.")
    ],
    model: AnyModel = DEFAULT_MODEL,
    out: Out = Path("runs/predict"),
    conf: Conf = 0.25,
    size: Size = None,
    iou: Iou = NMS_IOU,
    pictures: Annotated[bool, Option(help="Save images and videos with their boxes.")] = True,
    txt: Annotated[
        bool,
        Option("--txt", help="Save a YOLO set to correct and train on: clean images and labels."),
    ] = False,
    spikes: Annotated[
        bool, Option("--spikes", help="Save SU-YOLO's spikes before and after the denoiser.")
    ] = False,
    heat: Annotated[bool, Option("--heat", help="Save Grad-CAM heat maps.")] = False,
    precision: Precision = None,
    frozen: Frozen = True,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Detect objects in images, videos or a camera, and save pictures and detections.jsonl."""
    from uwdetect.prediction.sources import expand, is_image_file

    # Before torch is imported, so that a mistyped path is refused at once.
    items = [item for source in sources for item in expand(_camera_or_path(source))]
    from uwdetect.detector import Detector
    from uwdetect.prediction.saving import Saver

    detector = Detector.load(model, device=device, precision=precision, **given(denoise=denoise))
    views = _views(detector, spikes, heat, conf, size)
    failures = []

    def report(error: Exception) -> None:
        failures.append(error)
        stderr.print(f"error: {error}")

    results = detector.predict(items, conf, iou=iou, size=size, frozen=frozen, on_error=report)
    total = len(items) if all(map(is_image_file, items)) else None
    roots = [path for path in map(Path, map(os.path.expanduser, sources)) if os.path.isdir(path)]
    saver = None
    with StopRequest() as stop:  # Ctrl-C is the way to stop a camera
        with ExitStack() as stack:
            bar = stack.enter_context(progress_bar())
            for result in stop.until_requested(bar.track(results, total, description="detecting")):
                if saver is None:  # not before, so that a failure leaves no empty folder
                    saver = Saver(new_folder(out), detector.names, pictures, txt, views, roots)
                    stack.enter_context(saver)
                saver.add(result)
        if saver is not None:
            found = ", ".join(f"{n} {name}" for name, n in saver.counts.most_common()) or "nothing"
            stdout.print(f"found {found} in {saver.images} image(s); saved to {saver.folder}")
    if failures:
        raise Exit(1)


def _camera_or_path(source: str) -> int | str:
    is_camera = source.isdecimal() and len(source) <= 2 and not os.path.exists(source)
    return int(source) if is_camera else source


def _views(
    detector: "Detector", spikes: bool, heat: bool, conf: float, size: int | None
) -> "Views":
    from uwdetect.draw import draw_heat, draw_spikes
    from uwdetect.prediction.explain import check_denoiser

    def seen(result: "Result") -> Any:
        """What gives the network the same input as the detection had."""
        return result.path if result.path and result.frame is None else result.image

    views: Views = {}
    if spikes:
        check_denoiser(detector.network)
        views["spikes"] = lambda r: draw_spikes(*detector.spike_maps(seen(r), size=size))
    if heat:
        names = detector.network.names  # a frozen file is refused here, before any work
        views["heat"] = lambda r: draw_heat(r, names, detector.heat_map(seen(r), conf, size=size))
    return views
