"""Starting or resuming a training run."""

import copy
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from uwdetect import checkpoint
from uwdetect.common.files import StrPath, new_folder
from uwdetect.common.option_checks import check_options, require
from uwdetect.common.stopping import StopRequest
from uwdetect.common.terminal import stderr
from uwdetect.data.dataset import Dataset
from uwdetect.data.readers.classes import match
from uwdetect.errors import InputError, TrainingDiverged
from uwdetect.networks.config import ModelConfig
from uwdetect.networks.devices import choose_device
from uwdetect.networks.network import Network
from uwdetect.networks.provenance import SPLIT_RULE
from uwdetect.training.batches import ImageCache
from uwdetect.training.config import DEFAULT_SIZE, TrainConfig
from uwdetect.training.loop import Loop
from uwdetect.training.presets import with_preset
from uwdetect.training.run import Run
from uwdetect.training.run_data import RunData
from uwdetect.training.state import STATE, State
from uwdetect.training.team import Team
from uwdetect.training.trainer import Trainer

FREE_ON_RESUME = ("workers", "cache_gb", "plots")  # no result depends on them


def fit(
    model: ModelConfig,
    start: Network | None,
    device: torch.device,
    data: StrPath | None,
    out: StrPath,
    *,
    preset: str | None = None,
    resume: StrPath | None = None,
    started_from: str | None = None,
    **options: Any,
) -> Run:
    """Trains a copy of `start`, or a new `model`. `options` are the fields of `TrainConfig`."""
    check_options("train", TrainConfig, options)
    options = with_preset(options, preset, model.name)
    if resume is not None:
        return resume_run(resume, device, data, model.name, **options)
    if data is None:
        raise InputError("train needs data, or a run to resume")
    options.setdefault("size", DEFAULT_SIZE if start is None else start.size)
    config = TrainConfig(**options)
    with _joined(device) as team:
        loaded = RunData.load(data, SPLIT_RULE)
        torch.manual_seed(config.seed)
        if start is None:
            network = Network(model, loaded.train.names, config.size)
        else:
            network = _adapted(start, loaded.train)
            network.size = config.size
            network.provenance = replace(start.provenance, split_rule=SPLIT_RULE)
        source = str(Path(data).expanduser().absolute())
        state = State(config, source, [], network, copy.deepcopy(network), time.time())
        state.started_from = None if start is None else started_from
        prepared = _prepare(state, team, loaded)

        run = Run(team.leaders(new_folder(out) if team.leads else Path()))
        if not run.folder.is_dir():
            raise InputError(f"{run.folder}: out must be on a file system that all machines share")
        with run.locked() if team.leads else nullcontext():
            return _complete(run, *prepared)


def resume_run(
    folder: StrPath,
    device: torch.device,
    data: StrPath | None = None,
    model: str | None = None,
    **options: Any,
) -> Run:
    """Takes the run in `folder` to its end. `data` is needed only if the data set has moved."""
    path = Path(folder).expanduser()
    run = Run(path.parent if path.is_file() and path.suffix == ".safetensors" else path)
    if not (run.folder / STATE).is_file():
        raise InputError(f"{run.folder}: no run to resume, for there is no {STATE}")
    with _joined(device) as team, run.locked() if team.leads else nullcontext():
        state = State.load(run.folder)
        if model not in (None, state.network.config.name):
            raise InputError(f"{run.folder}: a run of {state.network.config.name}, not of {model}")
        before, state.config = state.config, replace(state.config, **options)
        for name in options:
            old, new = getattr(before, name), getattr(state.config, name)
            require(name in FREE_ON_RESUME or new == old, name, f"{old}, as the run began", new)
        if data is not None:
            state.data = str(Path(data).expanduser().absolute())
        loaded = RunData.load(state.data, state.network.provenance.split_rule)
        return _complete(run, *_prepare(state, team, loaded))


@contextmanager
def _joined(device: torch.device) -> Iterator[Team]:
    """The team, with its GPU as the current one and only its leader printing."""
    team, quiet = Team.join(device), stderr.quiet
    stderr.quiet = quiet or not team.leads
    try:
        with torch.cuda.device(team.device) if device.type == "cuda" else nullcontext():
            yield team
    except torch.OutOfMemoryError as error:
        raise InputError("the GPU is out of memory: lower batch, and raise accumulate") from error
    finally:
        stderr.quiet = quiet


def _adapted(start: Network, data: Dataset) -> Network:
    """A copy of `start`, which takes the data's classes if a box is of one that is new to it."""
    origins = match(data.names, start.names)
    if all(origins[label] is not None for sample in data for label in sample.labels):
        return copy.deepcopy(start)
    new = [name for name, origin in zip(data.names, origins, strict=True) if origin is None]
    dropped = [name for number, name in enumerate(start.names) if number not in origins]
    stderr.print(f"new classes: {', '.join(new)}; dropped: {', '.join(dropped) or 'none'}")
    return start.with_classes(data.names, origins)


def _prepare(state: State, team: Team, loaded: RunData) -> tuple[Trainer, ImageCache, RunData]:
    """Whatever can fail before anything is written."""
    config = state.config
    shared = config.batch % team.size == 0
    require(shared, "batch", f"a multiple of the {team.size} processes", config.batch)
    data = loaded.joined_to(state)
    cache = ImageCache(data.train, config.size, config.cache_gb * 2**30)
    ImageCache(data.val, config.size, budget=0)  # finds a damaged image now, not after an epoch
    return Trainer(state, team), cache, data


def _complete(run: Run, trainer: Trainer, cache: ImageCache, data: RunData) -> Run:
    state, team = trainer.state, trainer.team
    where = str(team.device) if team.size == 1 else f"{team.size} x {team.device.type}"
    origin = f" from step {state.step}" if state.step else ""
    stderr.print(f"training {state.network.config.name} on {where}{origin}, saving to {run.folder}")
    with StopRequest() as stop:
        if team.leads:
            run.save(state)
        team.leaders(None)
        loop = Loop(trainer, cache, data.val, run)
        try:
            loop.train(stop)
        except TrainingDiverged as error:
            has_last = run.last.exists()
            kept = f"{run.last} is the last good checkpoint" if has_last else "nothing was learned"
            raise TrainingDiverged(f"{error}; {kept}. Try a lower lr") from None
        if stop.requested:
            command = _resume_command(run, team)
            stderr.print(f"stopped and saved at step {state.step}. To go on: {command}")
    if state.out_of_patience():
        stderr.print(f"stopped: no better checkpoint since epoch {state.best['epoch']:g}")

    metrics = loop.best
    if metrics is None:
        best = checkpoint.load(run.best).to(team.device)
        metrics = run.score(best, data.val, state)
    run.metrics, run.history = metrics, state.history
    if state.config.plots and team.leads:
        run.draw(state)
    if data.has_test:
        words = ["uwdetect", "val", "--data", state.data, "--model", str(run.folder)]
        stderr.print(f"to score it on the test images: {shlex.join(words)} --split test")
    return run


def _resume_command(run: Run, team: Team) -> str:
    words = ["uwdetect", "train", "--resume", str(run.folder)]
    if team.size > 1:
        per_machine = os.environ.get("LOCAL_WORLD_SIZE", str(team.size))
        words = ["torchrun", "--nproc-per-node", per_machine, "-m", *words]
    if team.device.type != choose_device(None).type or (team.size == 1 and team.device.index):
        words += ["--device", str(team.device)]
    return shlex.join(words)
