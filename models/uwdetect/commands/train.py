"""`uwdetect train`."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from uwdetect.commands.options import Denoise, Device, Out
from uwdetect.common.extras import check_torch
from uwdetect.common.terminal import stdout
from uwdetect.errors import InputError
from uwdetect.training.config import DEFAULT_EPOCHS, DEFAULT_SIZE, TrainConfig
from uwdetect.training.memory import keep_freed_memory

DEFAULT = TrainConfig()


def train(
    context: Context,
    data: Annotated[
        Path | None, Option(help="A data set: its folder, data.yaml or COCO JSON file.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="suyolo or wavedet from scratch; or a checkpoint or included model to fine-tune."
        ),
    ] = None,
    out: Out = Path("runs/train"),
    resume: Annotated[Path | None, Option(help="The folder of a stopped run, to finish.")] = None,
    preset: Annotated[
        str | None,
        Option(help="paper: train as the model's paper did, except for the options that you give."),
    ] = None,
    device: Device = None,
    epochs: Annotated[
        int | None,
        Option(
            help=f"Passes over the data. Default: {DEFAULT_EPOCHS}, or no limit with --minutes."
        ),
    ] = None,
    minutes: Annotated[
        float | None, Option(help="Train for this long, with the schedule fitted to it.")
    ] = None,
    patience: Annotated[
        int | None, Option(help="Stop after this many epochs without a better checkpoint.")
    ] = None,
    size: Annotated[
        int | None,
        Option(
            help=f"The longer side that images are resized to. Default: {DEFAULT_SIZE}, or as "
            "trained."
        ),
    ] = None,
    crop: Annotated[
        tuple[int, int] | None,
        Option(metavar="W H", help="Train on windows of this shape, in images of --size."),
    ] = None,
    focus: Annotated[
        float, Option(help="The chance that a window or mosaic tile is put around an object.")
    ] = DEFAULT.focus,
    batch: Annotated[int, Option(help="Images in one batch, over all processes.")] = DEFAULT.batch,
    accumulate: Annotated[
        int, Option(help="Batches whose gradients are added up for one step.")
    ] = DEFAULT.accumulate,
    optimizer: Annotated[
        str, Option(help="adamw, sgd, or muon, which often learns sooner.")
    ] = DEFAULT.optimizer,
    lr: Annotated[float, Option(help="The highest learning rate; 0.01 with SGD.")] = DEFAULT.lr,
    momentum: Annotated[
        float, Option(help="Momentum (AdamW's first beta); 0.937 with SGD.")
    ] = DEFAULT.momentum,
    weight_decay: Annotated[
        float, Option(help="Weight decay of the convolutions; 0.0005 with SGD.")
    ] = DEFAULT.weight_decay,
    warmup: Annotated[
        float | None,
        Option(
            help="Epochs over which the rate rises. Default: 100 steps, or a tenth of a shorter "
            "run."
        ),
    ] = None,
    schedule: Annotated[
        str, Option(help="How the learning rate falls: linear or cosine.")
    ] = DEFAULT.schedule,
    final_lr: Annotated[
        float, Option(help="The last learning rate, as a fraction of --lr.")
    ] = DEFAULT.final_lr,
    ema: Annotated[
        float,
        Option(
            help="The highest decay of the moving average of the weights, which is what is saved; "
            "0 turns it off."
        ),
    ] = DEFAULT.ema,
    amp: Annotated[
        bool | None,
        Option(
            help="Compute in bfloat16, which recent CPUs do faster too. Default: on a GPU that has "
            "it."
        ),
    ] = None,
    sync_norm: Annotated[
        bool, Option(help="Under torchrun, share the norms' statistics between processes.")
    ] = DEFAULT.sync_norm,
    balance: Annotated[
        float, Option(help="Draw images of rare classes more often: 0 (not) to 1 (fully).")
    ] = DEFAULT.balance,
    mosaic: Annotated[
        float, Option(help="The fraction of the run that trains on four images joined into one.")
    ] = DEFAULT.mosaic,
    scale: Annotated[
        tuple[float, float],
        Option(help="The smallest and largest factor by which images are scaled at random."),
    ] = DEFAULT.scale,
    translate: Annotated[
        float, Option(help="The largest random shift of a lone image, as a fraction of its side.")
    ] = DEFAULT.translate,
    degrees: Annotated[
        float, Option(help="The largest random rotation, in degrees.")
    ] = DEFAULT.degrees,
    shear: Annotated[float, Option(help="The largest random shear, in degrees.")] = DEFAULT.shear,
    hsv_h: Annotated[
        float, Option(help="The largest random change of hue, as a fraction.")
    ] = DEFAULT.hsv_h,
    hsv_s: Annotated[
        float, Option(help="The largest random change of saturation, as a fraction.")
    ] = DEFAULT.hsv_s,
    hsv_v: Annotated[
        float, Option(help="The largest random change of brightness, as a fraction.")
    ] = DEFAULT.hsv_v,
    fliplr: Annotated[float, Option(help="Chance of a left-right flip.")] = DEFAULT.fliplr,
    flipud: Annotated[float, Option(help="Chance of an up-down flip.")] = DEFAULT.flipud,
    val_every: Annotated[
        int | None, Option(help="Epochs between checkpoints. Default: at least 300 steps' worth.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(help="Processes that prepare batches. Default: none on a CPU, up to 8 on a GPU."),
    ] = None,
    cache_gb: Annotated[
        float, Option(help="Gigabytes of decoded images to keep in memory.")
    ] = DEFAULT.cache_gb,
    plots: Annotated[bool, Option(help="Draw the curves at the end.")] = DEFAULT.plots,
    seed: Annotated[
        int, Option(help="Decides the first weights, the order of images and their random changes.")
    ] = DEFAULT.seed,
    width: Annotated[
        float | None, Option(help="SU-YOLO: its channels, as a share of the paper's. Default: 1.")
    ] = None,
    time_steps: Annotated[
        int | None,
        Option(help="SU-YOLO: time steps for each image. Default: 4, or 1 with --levels."),
    ] = None,
    levels: Annotated[
        int | None, Option(help="SU-YOLO: integer spikes of 0 to this many. Default: 1, binary.")
    ] = None,
    encoder_stride: Annotated[
        int | None, Option(help="SU-YOLO: 2 makes spikes at half the image's size. Default: 1.")
    ] = None,
    readout: Annotated[
        str | None,
        Option(
            help="SU-YOLO: read its output as the last potential (default) or the mean current: "
            "potential or mean."
        ),
    ] = None,
    norm: Annotated[
        str | None,
        Option(help="SU-YOLO: the kind of batch norm: sebn (default), bn, tdbn or tebn."),
    ] = None,
    pool_first: Annotated[
        bool | None,
        Option(
            "--pool-first/--fire-first",
            help="SU-YOLO: pool currents (default) or spikes in its last block.",
        ),
    ] = None,
    denoise: Denoise = None,
    filter: Annotated[
        str | None, Option(help="SU-YOLO: a mean or gaussian blur in the denoiser's place.")
    ] = None,
    row: Annotated[
        str | None,
        Option(
            help="WaveDet: a row of its paper's ablation, from A (plain) to E (all four parts; "
            "default)."
        ),
    ] = None,
    slide_loss: Annotated[
        bool | None, Option(help="WaveDet: weight hard examples more. Default: in rows B to E.")
    ] = None,
    csgpa: Annotated[
        bool | None,
        Option(help="WaveDet: attention over the whole image. Default: in rows C to E."),
    ] = None,
    emwfpn: Annotated[
        bool | None,
        Option(help="WaveDet: weighted fusion of the scales. Default: in rows D and E."),
    ] = None,
    orwnet: Annotated[
        bool | None, Option(help="WaveDet: wavelet gates in the head. Default: in row E.")
    ] = None,
) -> None:
    """Train a detector on your own images.

    Keeps its best and last checkpoints. Ctrl-C saves the run, and --resume finishes it.
    """
    check_torch("training")
    from uwdetect.common.tables import metrics_table
    from uwdetect.detector import Detector
    from uwdetect.networks.devices import choose_device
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
        detector = Detector.load(model, device=device, **parts)
        run = detector.train(data, out=out, preset=preset, **options)
    if os.environ.get("RANK", "0") == "0":
        stdout.print("On the validation images, which chose this checkpoint:")
        stdout.print(metrics_table(run.metrics))
        stdout.print(f"best checkpoint: {run.best}")
