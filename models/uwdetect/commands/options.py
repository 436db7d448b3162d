"""What several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from uwdetect.common.terminal import stderr

DEFAULT_MODEL = "wavedet-duo"

Data = Annotated[Path, Option(help="A data set: its folder, data.yaml or COCO .json file.")]
Model = Annotated[str, Option(help="A checkpoint, a run's folder, or an included model's name.")]
AnyModel = Annotated[
    str,
    Option(help="A checkpoint, a run's folder, an exported file, or an included model's name."),
]
Conf = Annotated[float, Option(help="The score, from 0 to 1, that a box must exceed.")]
Precision = Annotated[
    str | None,
    Option(
        help="The numbers to compute in: fp32; for SU-YOLO the faster int8 or int5; on a GPU also "
        "fp16 or bf16. Default: fp32, or as exported."
    ),
]
Out = Annotated[Path, Option(help="The folder to create. If it exists, a number is added.")]
Device = Annotated[
    str | None,
    Option(
        help="cpu, cuda or cuda:N. Default: a GPU if there is one; for ONNX and portable SU-YOLO "
        "files, the CPU."
    ),
]
Size = Annotated[
    int | None,
    Option(help="The longer side, in pixels, that images are resized to. Default: as trained."),
]
Iou = Annotated[
    float,
    Option(
        help="Two boxes of a class count as one if they share more than this much of their joint "
        "area."
    ),
]
Frozen = Annotated[
    bool, Option("--frozen/--unfrozen", help="Run the fast, fused network, or the training layers.")
]
Denoise = Annotated[
    bool | None,
    Option(
        help="Whether SU-YOLO clears lone spikes after its first layer. Default: as saved, or on."
    ),
]
Classes = Annotated[
    list[str] | None,
    Option(help="Keep only these classes: names or numbers, with commas between. Default: all."),
]
Tile = Annotated[
    int | None,
    Option(help="Search a large image in overlapping tiles of this side, in its own pixels."),
]
Stride = Annotated[int, Option(help="Search one frame of a video in so many.")]
Batch = Annotated[
    int | None, Option(help="Images to run at once. Default: 16 on a GPU, and 1 on a CPU.")
]
Threads = Annotated[
    int | None,
    Option(help="Threads for an ONNX or portable SU-YOLO file. Default: the cores, up to 8."),
]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def camera_or_path(source: str) -> int | str:
    is_camera = source.isdecimal() and len(source) <= 2 and not os.path.exists(source)
    return int(source) if is_camera else source


def class_list(typed: list[str] | None, names: Sequence[str]) -> list[str] | None:
    """A comma parts classes, unless it is in a class's name."""
    if not typed:
        return None
    return [name for text in typed for name in ([text] if text in names else text.split(","))]


class Failures:
    """Files that could not be read. Each is named at once, and the others go on."""

    def __init__(self) -> None:
        self._count = 0

    def report(self, error: Exception) -> None:
        self._count += 1
        stderr.print(f"error: {error}")

    def exit_if_any(self) -> None:
        if self._count:
            raise Exit(1)
