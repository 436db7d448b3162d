"""The `uwdetect` command. Each subcommand imports torch itself, so that help is instant."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from uwdetect.config import DEFAULT_EPOCHS, DEFAULT_SIZE, NMS_IOU, TrainConfig
from uwdetect.errors import InputError, TrainingDiverged
from uwdetect.files import new_folder
from uwdetect.terminal import progress_bar, stderr, stdout

app = typer.Typer(
    help="Train, validate and run the underwater detectors SU-YOLO and WaveDet.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Option(help="A YOLO-format data set: its folder or data.yaml.")]
Model = Annotated[str, Option(help="A checkpoint, or a run's folder.")]
Out = Annotated[Path, Option(help="The folder to create; numbered if it exists.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: CUDA if present.")]
Size = Annotated[int | None, Option(help="The longer side in pixels. Default: as trained.")]
Iou = Annotated[float, Option(help="Boxes of a class that overlap more than this count as one.")]
Frozen = Annotated[bool, Option("--frozen/--unfrozen", help="Use the fused inference path.")]
Denoise = Annotated[bool | None, Option(help="SU-YOLO's spike denoiser. Default: as saved, or on.")]
Part = Annotated[bool | None, Option(help="WaveDet: one part, whatever the row.")]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Train a tiny SU-YOLO on generated scenes, and time it."""
    from uwdetect.demo import run_demo

    run_demo(out, minutes, device)


@app.command()
def train(
    data: Data,
    model: Annotated[str, Option(help="suyolo, wavedet, or a checkpoint to go on from.")],
    out: Out = Path("runs/train"),
    epochs: Annotated[
        int | None, Option(help=f"Default: {DEFAULT_EPOCHS}, or no limit with --minutes.")
    ] = None,
    minutes: Annotated[float | None, Option(help="A time budget to fit the schedule to.")] = None,
    size: Annotated[
        int | None, Option(help=f"Image side in pixels. Default: {DEFAULT_SIZE}, or as trained.")
    ] = None,
    batch: Annotated[int, Option(help="Images per step.")] = TrainConfig.batch,
    lr: Annotated[float, Option(help="AdamW's peak learning rate.")] = TrainConfig.lr,
    weight_decay: Annotated[float, Option(help="On convolutions.")] = TrainConfig.weight_decay,
    mosaic: Annotated[
        float, Option(help="The fraction of the run that trains on mosaics.")
    ] = TrainConfig.mosaic,
    val_every: Annotated[
        int | None, Option(help="Epochs between checkpoints. Default: at least 300 steps' worth.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Loader processes. Default: none on a CPU, up to 8 on a GPU.")
    ] = None,
    cache_gb: Annotated[float, Option(help="Memory for decoded images.")] = TrainConfig.cache_gb,
    seed: Annotated[int, Option(help="For weights, order and augmentation.")] = TrainConfig.seed,
    device: Device = None,
    width: Annotated[float | None, Option(help="SU-YOLO: channel multiplier. Default: 1.")] = None,
    time_steps: Annotated[int | None, Option(help="SU-YOLO: T. Default: 4.")] = None,
    readout: Annotated[str | None, Option(help="SU-YOLO: potential (default) or mean.")] = None,
    denoise: Denoise = None,
    row: Annotated[str | None, Option(help="WaveDet: ablation row, A to E (default).")] = None,
    slide_loss: Part = None,
    csgpa: Part = None,
    emwfpn: Part = None,
    orwnet: Part = None,
) -> None:
    """Train a detector, and keep its best and last checkpoints."""
    from uwdetect.detector import Detector
    from uwdetect.report import metrics_table

    options = _given(width=width, time_steps=time_steps, readout=readout, denoise=denoise)
    options |= _given(row=row, slide_loss=slide_loss, csgpa=csgpa, emwfpn=emwfpn, orwnet=orwnet)
    run = Detector.load(model, device=device, **options).train(
        data,
        out=out,
        **_given(epochs=epochs, minutes=minutes, size=size, batch=batch, seed=seed),
        **_given(lr=lr, weight_decay=weight_decay, mosaic=mosaic),
        **_given(val_every=val_every, workers=workers, cache_gb=cache_gb),
    )
    stdout.print(metrics_table(run.metrics))
    stdout.print(f"best checkpoint: {run.best}")


@app.command()
def val(
    data: Data,
    model: Model,
    split: Annotated[str, Option(help="train, val or test.")] = "val",
    size: Size = None,
    iou: Iou = NMS_IOU,
    frozen: Frozen = True,
    denoise: Denoise = None,
    device: Device = None,
) -> None:
    """Measure a detector's COCO mAP."""
    from uwdetect.detector import Detector
    from uwdetect.report import metrics_table

    detector = Detector.load(model, device=device, **_given(denoise=denoise))
    stdout.print(metrics_table(detector.val(data, split, iou=iou, size=size, frozen=frozen)))


@app.command()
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
    detector = Detector.load(model, device=device, **_given(denoise=denoise))
    results = detector.predict(paths, conf, iou=iou, size=size, frozen=frozen)
    folder = new_folder(out)
    with progress_bar() as bar:
        tracked = bar.track(results, len(paths), description="detecting")
        counts = save_results(tracked, detector.names, folder, pictures)
    found = ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
    stdout.print(f"found {found} in {len(paths)} image(s); saved to {folder}")


def main() -> None:
    # A class name that the terminal cannot encode must not lose the results.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="uwdetect")
    except (InputError, TrainingDiverged, OSError) as error:
        stderr.print(f"error: {error}")
        sys.exit(1)
