"""A run's history as a table, as TensorBoard events and as curves."""

import csv
import io
from pathlib import Path

from uwdetect.common.files import write_atomically
from uwdetect.loss.detection import TERMS
from uwdetect.training.state import COLUMNS, Row

TAGS = {term: f"loss/{term}" for term in TERMS}
TAGS |= {"lr": "train/lr", "mAP50": "val/mAP50", "mAP50-95": "val/mAP50-95"}
TITLES = {term: f"Training loss: {term}" for term in TERMS}
TITLES |= {"mAP50": "Validation mAP50", "mAP50-95": "Validation mAP50-95", "lr": "Learning rate"}


def write_table(path: Path, history: list[Row]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *([f"{row[c]:.7g}" for c in COLUMNS] for row in history)])
    write_atomically(path, text.getvalue().encode())


def write_events(path: Path, history: list[Row], started: float) -> None:
    """Written in place, since TensorBoard follows an open file; the earlier bytes stay the same.

    torch's SummaryWriter would repeat rows after a resume, and meet a full disk in its own thread.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("wb") as file:
        records = RecordWriter(file)
        records.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
        for row in history:
            event = Event(wall_time=started + 60 * row["minutes"], step=int(row["step"]))
            for column, tag in TAGS.items():
                event.summary.value.add(tag=tag, simple_value=row[column])
            records.write(event.SerializeToString())


def draw_curves(path: Path, history: list[Row], best: Row) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 6), layout="constrained")
    epochs = [row["epoch"] for row in history]
    panels = figure.subplots(2, 3, sharex=True).flat
    for axes, (column, title) in zip(panels, TITLES.items(), strict=True):
        axes.plot(epochs, [row[column] for row in history], marker=".")
        axes.set_title(title)
        axes.grid(alpha=0.3)
        axes.locator_params("x", integer=True)
        if column not in TERMS:
            axes.set(xlabel="Epoch", ylim=(0, None))
        if column.startswith("mAP"):
            label = f"best checkpoint: {best[column]:.3f}"
            axes.plot(best["epoch"], best[column], "o", label=label, clip_on=False)
            axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
