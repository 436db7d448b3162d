"""A training run's folder: its state, checkpoints and logs."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from uwdetect import checkpoint
from uwdetect.common.files import remove_partial_files, write_atomically
from uwdetect.data.dataset import Dataset
from uwdetect.errors import InputError
from uwdetect.evaluation.metrics import Metrics, Setting, evaluate
from uwdetect.networks.config import BEST, LAST
from uwdetect.networks.network import Network
from uwdetect.running.pytorch import TorchRunner
from uwdetect.training import logs
from uwdetect.training.state import Row, State


class Run:
    """`metrics` are those of the best checkpoint, by mAP50-95, and `history` is the log's rows."""

    metrics: Metrics

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best, self.last = folder / BEST, folder / LAST
        self.history: list[Row] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from resuming this run. The lock ends with its process."""
        with (self.folder / ".lock").open("w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # loader workers do not inherit it
            except (BlockingIOError, PermissionError):
                raise InputError(f"{self.folder}: this run is still training") from None
            except OSError:
                pass  # some clusters' file systems have no locks
            remove_partial_files(self.folder)
            yield

    def save(self, state: State) -> None:
        """The state goes first, so that whatever a kill leaves out can be written from it."""
        self.save_state(state)
        with self._saving(state):
            options = json.dumps(_described(state), indent=2)
            write_atomically(self.folder / "options.json", f"{options}\n".encode())
            if state.history and state.step == state.validated_step:
                checkpoint.save(state.average, self.last)
                # A state that was moved without its checkpoints starts again from this one.
                if state.best is state.history[-1] or not self.best.exists():
                    checkpoint.save(state.average, self.best)
            logs.write_table(self.folder / "log.csv", state.history)
            logs.write_events(self.folder / "events.out.tfevents", state.history, state.started)

    def save_state(self, state: State) -> None:
        with self._saving(state):
            state.save(self.folder)

    def save_last(self, state: State) -> None:
        """A checkpoint that has not been validated."""
        with self._saving(state):
            checkpoint.save(state.average, self.last)

    @contextmanager
    def _saving(self, state: State) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"could not save step {state.step} in {self.folder} ({error.strerror or error}); "
                "what it saved before is intact, and the run can resume from there"
            ) from error

    def score(self, network: Network, val: Dataset, state: State) -> Metrics:
        setting = Setting(
            model=str(self.best.absolute()), data=state.data, split="val", size=network.size
        )
        return evaluate(TorchRunner(network.model, network.strides, network.device), val, setting)

    def draw(self, state: State) -> None:
        logs.draw_curves(self.folder / "curves.png", state.history, state.best)
        self.metrics.save(self.folder)


def _described(state: State) -> dict[str, object]:
    model = state.network.config
    return {
        "model": model.name,
        "model_options": asdict(model),
        "started_from": state.started_from,
        "data": state.data,
        "split": "train",
        "validation_split": "val",
        **asdict(state.config),
    }
