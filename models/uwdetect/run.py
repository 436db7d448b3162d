"""A training run's folder: its options, log and checkpoints."""

import csv
import json
from dataclasses import asdict
from pathlib import Path

from uwdetect import checkpoint
from uwdetect.config import TrainConfig
from uwdetect.errors import TrainingDiverged
from uwdetect.files import StrPath, new_folder
from uwdetect.metrics import Metrics
from uwdetect.network import Network
from uwdetect.terminal import stderr


class Run:
    """`metrics` are those of the best checkpoint so far, by mAP50-95."""

    metrics: Metrics

    def __init__(self, out: StrPath, config: TrainConfig, data: Path) -> None:
        self.folder = new_folder(out)
        self.best, self.last = self.folder / checkpoint.BEST, self.folder / checkpoint.LAST
        self.history: list[dict[str, float]] = []
        options = {"data": str(data), **asdict(config)}
        (self.folder / "options.json").write_text(json.dumps(options, indent=2) + "\n")

    def record(self, network: Network, metrics: Metrics, row: dict[str, float]) -> None:
        """Saves a checkpoint, and logs `row` with its metrics."""
        checkpoint.save(network, self.last)
        if not self.history or metrics.map50_95 >= self.metrics.map50_95:
            checkpoint.save(network, self.best)
            self.metrics = metrics

        row = row | {"mAP50": metrics.map50, "mAP50-95": metrics.map50_95}
        with (self.folder / "log.csv").open("a", newline="") as file:
            writer = csv.DictWriter(file, list(row))
            if not self.history:
                writer.writeheader()
            writer.writerow({key: round(value, 5) for key, value in row.items()})
        self.history.append(row)
        stderr.print("  ".join(f"{key} {round(value, 3)}" for key, value in row.items()))

    def diverged(self, what: str, step: int) -> TrainingDiverged:
        kept = f"{self.last} is the last good checkpoint" if self.history else "nothing was saved"
        return TrainingDiverged(
            f"training stopped at step {step}: {what} is not finite; {kept}. Try a lower lr"
        )
