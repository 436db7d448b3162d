"""`uwdetect train`."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from uwdetect.commands.options import Denoise, Device, Out, Part
from uwdetect.errors import InputError
from uwdetect.terminal import stdout
from uwdetect.training.config import DEFAULT_EPOCHS, DEFAULT_SIZE, TrainConfig
from uwdetect.training.memory import keep_freed_memory

DEFAULT = TrainConfig()


def train(
    context: Context,
    data: Annotated[
        Path | None, Option(help="A data set: its folder, data.yaml or COCO JSON file.")
    ] = None,
    model: Annotated[
        str | None, Option(help="suyolo, wavedet, or a checkpoint to fine-tune.")
    ] = None,
    out: Out = Path("runs/train"),
    resume: Annotated[Path | None, Option(help="The folder of a stopped run, to finish.")] = None,
    preset: Annotated[
        str | None, Option(help="paper: the recipe of the model's paper, under the options given.")
    ] = None,
    device: Device = None,
    epochs: Annotated[
        int | None, Option(help=f"Default: {DEFAULT_EPOCHS}, or no limit with --minutes.")
    ] = None,
    minutes: Annotated[float | None, Option(help="A time budget to fit the schedule to.")] = None,
    patience: Annotated[
        int | None, Option(help="Stop after this many epochs without a better checkpoint.")
    ] = None,
    size: Annotated[
        int | None, Option(help=f"Image side in pixels. Default: {DEFAULT_SIZE}, or as trained.")
    ] = None,
    batch: Annotated[int, Option(help="Images per pass, over all processes.")] = DEFAULT.batch,
    accumulate: Annotated[int, Option(help="Batches per step.")] = DEFAULT.accumulate,
    optimizer: Annotated[str, Option(help="adamw or sgd.")] = DEFAULT.optimizer,
    lr: Annotated[float, Option(help="The peak rate; 0.01 with SGD.")] = DEFAULT.lr,
    momentum: Annotated[float, Option(help="AdamW's beta 1; 0.937 with SGD.")] = DEFAULT.momentum,
    weight_decay: Annotated[
        float, Option(help="On convolutions; 0.0005 with SGD.")
    ] = DEFAULT.weight_decay,
    warmup: Annotated[
        float | None, Option(help="Epochs. Default: 100 steps, or a tenth of a shorter run.")
    ] = None,
    schedule: Annotated[str, Option(help="The rate's fall: linear or cosine.")] = DEFAULT.schedule,
    final_lr: Annotated[float, Option(help="As a fraction of --lr.")] = DEFAULT.final_lr,
    ema: Annotated[float, Option(help="The weight average's top decay; 0 is none.")] = DEFAULT.ema,
    amp: Annotated[bool | None, Option(help="bf16 autocast. Default: on a GPU with bf16.")] = None,
    sync_norm: Annotated[
        bool, Option(help="Under torchrun, share the norms' statistics between processes.")
    ] = DEFAULT.sync_norm,
    balance: Annotated[
        float, Option(help="Draw images of rare classes more often: 0 (not) to 1 (fully).")
    ] = DEFAULT.balance,
    mosaic: Annotated[
        float, Option(help="The fraction of the run that trains on mosaics.")
    ] = DEFAULT.mosaic,
    scale: Annotated[
        tuple[float, float], Option(help="The smallest and largest scaling.")
    ] = DEFAULT.scale,
    translate: Annotated[
        float, Option(help="Shift outside mosaics, as a fraction of the side.")
    ] = DEFAULT.translate,
    degrees: Annotated[float, Option(help="Rotation.")] = DEFAULT.degrees,
    shear: Annotated[float, Option(help="Shear, in degrees.")] = DEFAULT.shear,
    hsv_h: Annotated[float, Option(help="Hue shift, as a fraction.")] = DEFAULT.hsv_h,
    hsv_s: Annotated[float, Option(help="Saturation change, as a fraction.")] = DEFAULT.hsv_s,
    hsv_v: Annotated[float, Option(help="Brightness change, as a fraction.")] = DEFAULT.hsv_v,
    fliplr: Annotated[float, Option(help="Chance of a left-right flip.")] = DEFAULT.fliplr,
    flipud: Annotated[float, Option(help="Chance of an up-down flip.")] = DEFAULT.flipud,
    val_every: Annotated[
        int | None, Option(help="Epochs between checkpoints. Default: at least 300 steps' worth.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Loader processes. Default: none on a CPU, up to 8 on a GPU.")
    ] = None,
    cache_gb: Annotated[float, Option(help="Memory for decoded images.")] = DEFAULT.cache_gb,
    plots: Annotated[bool, Option(help="Draw the curves at the end.")] = DEFAULT.plots,
    seed: Annotated[int, Option(help="For weights, order and augmentation.")] = DEFAULT.seed,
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
    from uwdetect.devices import choose_device
    from uwdetect.report import metrics_table
    from uwdetect.training.fit import resume_run

    keep_freed_memory()
    # A default must not override a preset, or the options of a resumed run.
    typed = {
        name: value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }
    options = {f.name: typed.pop(f.name) for f in fields(TrainConfig) if f.name in typed}
    for name in ("data", "resume", "device"):
        typed.pop(name, None)

    if resume is not None:
        if typed:
            flags = ", ".join(
                option.opts[0] for option in context.command.params if option.name in typed
            )
            raise InputError(f"--resume goes on as the run began, so leave out {flags}")
        run = resume_run(resume, choose_device(device), data, **options)
    elif data is None or model is None:
        raise InputError("train needs --data and --model, or --resume")
    else:
        parts = {name: typed[name] for name in typed if name not in ("model", "out", "preset")}
        if image_filter is not None:
            parts["denoise"] = parts.pop("image_filter")
        detector = Detector.load(model, device=device, **parts)
        run = detector.train(data, out=out, preset=preset, **options)
    if os.environ.get("RANK", "0") == "0":
        stdout.print("On the validation images, which chose this checkpoint:")
        stdout.print(metrics_table(run.metrics))
        stdout.print(f"best checkpoint: {run.best}")
