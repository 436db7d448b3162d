"""Results as tables and lines of text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

if TYPE_CHECKING:  # `uwdetect check` must not wait for torch
    from uwdetect.data.audit import SplitAudit
    from uwdetect.evaluation.metrics import Metrics

BRIEF_PROBLEMS = 10  # a split


def metrics_table(metrics: "Metrics") -> Table:
    table = _table("class", "boxes", "precision", "recall", "F1", "mAP50", "mAP50-95")
    table.caption = f"precision, recall and F1 at IoU 0.5 and confidence {metrics.confidence}"
    for name, row in metrics.classes.items():
        rates = row.precision, row.recall, row.f1, row.ap50, row.ap50_95
        table.add_row(name, str(row.boxes), *(f"{rate:.4f}" for rate in rates))
    total = str(sum(row.boxes for row in metrics.classes.values()))
    rates = metrics.precision, metrics.recall, metrics.f1, metrics.map50, metrics.map50_95
    table.add_row("all", total, *(f"{rate:.4f}" for rate in rates), style="bold")
    return table


def counts_table(audits: dict[str, "SplitAudit"]) -> Table:
    table, splits = _table("", *audits), audits.values()
    table.add_row("images", *(str(len(split.data)) for split in splits), style="bold")
    empty = (sum(not len(sample.labels) for sample in split.data) for split in splits)
    table.add_row("  without a box", *map(str, empty))
    table.add_row("boxes", *(str(split.boxes.total()) for split in splits), style="bold")
    for name in dict.fromkeys(name for split in splits for name in split.data.names):
        table.add_row(f"  {name}", *(str(split.boxes[name]) for split in splits))
    return table


def findings_lines(audits: dict[str, "SplitAudit"], brief: bool) -> Iterator[str]:
    """Notes, then problems. `brief` gives one example of each note, and the first problems."""
    for split, found in audits.items():
        for what, places in found.findings.notes.items():
            yield f"{split}: {what}: {len(places)}"
            yield from (f"  such as {places[0]}",) if brief else (f"  {at}" for at in places)
    for split, found in audits.items():
        problems = found.findings.problems
        shown = problems[:BRIEF_PROBLEMS] if brief else problems
        yield from (f"{split}: problem: {problem}" for problem in shown)
        if len(problems) > len(shown):
            yield f"{split}: and {len(problems) - len(shown)} more problems"


def _table(first: str, *numeric: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD)
    for heading in numeric:
        table.add_column(heading, justify="right")
    return table
