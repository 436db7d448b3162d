"""`uwdetect predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uwdetect.commands.options import (
    Denoise,
    Device,
    Frozen,
    Iou,
    Model,
    Out,
    Size,
    given,
)
from uwdetect.config import NMS_IOU
from uwdetect.files import new_folder
from uwdetect.terminal import progress_bar, stdout


def predict(
    sources: Annotated[list[Path], Argument(help="Images, or folders of images.")],
    model: Model,
    out: Out = Path("runs/predict"),
    conf: Annotated[float, Option(help="The lowest score to report.")] = 0.25,
    size: Size = None,
    iou: Iou = NMS_IOU,
    pictures: Annotated[bool, Option(help="Save each image with its boxes drawn.")] = True,
    frozen: Frozen = True,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Detect objects in images, and save pictures and detections.jsonl."""
    from uwdetect.detector import Detector
    from uwdetect.inference import expand
    from uwdetect.report import save_results

    paths = [path for source in sources for path in expand(source)]
    detector = Detector.load(model, device=device, **given(denoise=denoise))
    results = detector.predict(paths, conf, iou=iou, size=size, frozen=frozen)
    folder = new_folder(out)
    with progress_bar() as bar:
        tracked = bar.track(results, len(paths), description="detecting")
        counts = save_results(tracked, detector.names, folder, pictures)
    found = ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
    stdout.print(f"found {found} in {len(paths)} image(s); saved to {folder}")
