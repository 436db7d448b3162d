"""Results as files and tables."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from uwdetect.draw import draw
from uwdetect.files import numbered
from uwdetect.images import write_image
from uwdetect.inference import Result
from uwdetect.metrics import Metrics


def save_results(
    results: Iterable[Result], names: Sequence[str], folder: Path, pictures: bool = True
) -> Counter[str]:
    """Writes a line of `detections.jsonl` and a picture per result; returns counts by class."""
    counts: Counter[str] = Counter()
    with (folder / "detections.jsonl").open("x", encoding="utf-8") as file:
        for result in results:
            rows = zip(result.labels, result.scores.tolist(), result.boxes.tolist(), strict=True)
            found = [
                {"class": names[i], "score": round(score, 4), "box": [round(x, 1) for x in corners]}
                for i, score, corners in rows
            ]
            counts.update(names[label] for label in result.labels)
            line = {"image": result.path and str(result.path), "detections": found}
            if pictures:
                stems = numbered(result.path.stem if result.path else "image")
                name = next(f"{s}.jpg" for s in stems if not (folder / f"{s}.jpg").exists())
                write_image(folder / name, draw(result, names))
                line["picture"] = name
            print(json.dumps(line), file=file)
    return counts


def metrics_table(metrics: Metrics) -> Table:
    table = Table("class", box=box.SIMPLE_HEAD)
    for heading in ("boxes", "mAP50", "mAP50-95"):
        table.add_column(heading, justify="right")
    for name, row in metrics.classes.items():
        table.add_row(name, str(row.boxes), f"{row.ap50:.4f}", f"{row.ap50_95:.4f}")
    total = str(sum(row.boxes for row in metrics.classes.values()))
    table.add_row("all", total, f"{metrics.map50:.4f}", f"{metrics.map50_95:.4f}", style="bold")
    return table
