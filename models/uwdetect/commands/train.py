"""`uwdetect train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from uwdetect.commands.options import (
    Data,
    Denoise,
    Device,
    Out,
    Part,
    given,
)
from uwdetect.config import DEFAULT_EPOCHS, DEFAULT_SIZE, TrainConfig
from uwdetect.terminal import stdout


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
    balance: Annotated[
        float, Option(help="Draw images of rare classes more often: 0 (not) to 1 (fully).")
    ] = TrainConfig.balance,
    scale: Annotated[
        tuple[float, float], Option(help="The smallest and largest scaling.")
    ] = TrainConfig.scale,
    translate: Annotated[
        float, Option(help="Shift outside mosaics, as a fraction of the side.")
    ] = TrainConfig.translate,
    degrees: Annotated[float, Option(help="Rotation.")] = TrainConfig.degrees,
    shear: Annotated[float, Option(help="Shear, in degrees.")] = TrainConfig.shear,
    hsv_h: Annotated[float, Option(help="Hue shift, as a fraction.")] = TrainConfig.hsv_h,
    hsv_s: Annotated[float, Option(help="Saturation change, as a fraction.")] = TrainConfig.hsv_s,
    hsv_v: Annotated[float, Option(help="Brightness change, as a fraction.")] = TrainConfig.hsv_v,
    fliplr: Annotated[float, Option(help="Chance of a left-right flip.")] = TrainConfig.fliplr,
    flipud: Annotated[float, Option(help="Chance of an up-down flip.")] = TrainConfig.flipud,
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
    norm: Annotated[str | None, Option(help="SU-YOLO: sebn (default), bn, tdbn or tebn.")] = None,
    pool_first: Annotated[
        bool | None, Option("--pool-first/--fire-first", help="SU-YOLO: the order in SpikeSPP.")
    ] = None,
    denoise: Denoise = None,
    image_filter: Annotated[
        str | None, Option("--filter", help="SU-YOLO: mean or gaussian, in the denoiser's place.")
    ] = None,
    row: Annotated[str | None, Option(help="WaveDet: ablation row, A to E (default).")] = None,
    slide_loss: Part = None,
    csgpa: Part = None,
    emwfpn: Part = None,
    orwnet: Part = None,
) -> None:
    """Train a detector, and keep its best and last checkpoints."""
    from uwdetect.detector import Detector
    from uwdetect.report import metrics_table

    options = given(width=width, time_steps=time_steps, readout=readout, norm=norm)
    options |= given(pool_first=pool_first, denoise=image_filter or denoise)
    options |= given(row=row, slide_loss=slide_loss, csgpa=csgpa, emwfpn=emwfpn, orwnet=orwnet)
    run = Detector.load(model, device=device, **options).train(
        data,
        out=out,
        **given(epochs=epochs, minutes=minutes, size=size, batch=batch, seed=seed),
        **given(lr=lr, weight_decay=weight_decay, mosaic=mosaic, balance=balance),
        **given(scale=scale, translate=translate, degrees=degrees, shear=shear),
        **given(hsv_h=hsv_h, hsv_s=hsv_s, hsv_v=hsv_v, fliplr=fliplr, flipud=flipud),
        **given(val_every=val_every, workers=workers, cache_gb=cache_gb),
    )
    stdout.print(metrics_table(run.metrics))
    stdout.print(f"best checkpoint: {run.best}")
