"""`uwdetect profile`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uwdetect.commands.options import AnyModel, Denoise, Device, Precision, Size, given
from uwdetect.common.extras import check_torch
from uwdetect.common.option_checks import require
from uwdetect.common.terminal import stdout


def profile(
    model: AnyModel,
    sources: Annotated[
        list[str] | None, Argument(help="Images, videos or folders. Default: generated scenes.")
    ] = None,
    data: Annotated[Path | None, Option(help="A data set, whose validation images to use.")] = None,
    images: Annotated[int, Option(help="The most images to average over.")] = 8,
    size: Size = None,
    precision: Precision = None,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Time a detector, and estimate its energy.

    Also counts its parameters, and how often each layer's neurons fire.
    """
    check_torch("profiling")
    require(images > 0, "images", "greater than 0", images)
    from uwdetect.data.dataset import load_dataset
    from uwdetect.detector import Detector
    from uwdetect.measuring.profile import describe

    detector = Detector.load(model, device=device, precision=precision, **given(denoise=denoise))
    listed = [] if data is None else [sample.path for sample in load_dataset(data, "val")]
    stdout.print(describe(detector, [*(sources or []), *listed], images, size))
