"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Data = Annotated[Path, Option(help="A data set: its folder, data.yaml or COCO .json file.")]
Model = Annotated[str, Option(help="A checkpoint, or a run's folder.")]
AnyModel = Annotated[
    str, Option(help="A checkpoint, a run's folder, a frozen file, or an included model.")
]
Conf = Annotated[float, Option(help="The lowest score to report.")]
Precision = Annotated[
    str | None,
    Option(help="fp32, int8 or int5; on a GPU, also fp16 or bf16. Default: fp32, or as saved."),
]
Out = Annotated[Path, Option(help="The folder to create; numbered if it exists.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: CUDA if present.")]
Size = Annotated[int | None, Option(help="The longer side in pixels. Default: as trained.")]
Iou = Annotated[float, Option(help="Boxes of a class that overlap more than this count as one.")]
Frozen = Annotated[bool, Option("--frozen/--unfrozen", help="Use the fused inference path.")]
Denoise = Annotated[bool | None, Option(help="SU-YOLO's spike denoiser. Default: as saved, or on.")]
Part = Annotated[bool | None, Option(help="WaveDet: one part, whatever the row.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
