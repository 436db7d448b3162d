"""What `accelerate` did to a model, as a table."""

from typing import NamedTuple

from torch import nn

from uwkernels.accelerating.patching import is_accelerated
from uwkernels.accelerating.survey import survey


class Row(NamedTuple):
    name: str
    kind: str
    replaced: bool
    why: str


class Report(list[Row]):
    def __str__(self) -> str:
        count = sum(row.replaced for row in self)
        lines = [f"{count} of {len(self)} layers replaced"]
        names = [f"{row.name or '(model)'} ({row.kind})" for row in self]
        width = max(map(len, names), default=0)
        for name, row in zip(names, self, strict=True):
            lines.append(f"{name:<{width}}  {'replaced' if row.replaced else 'left':<8}  {row.why}")
        return "\n".join(lines)


def acceleration_report(model: nn.Module) -> Report:
    """A row for each layer that does work, as it is now. Print it."""
    report = Report()
    for name, module, kind, obstacle in survey(model):
        if obstacle is None and not is_accelerated(module):
            obstacle = "accelerate has not been called on it"
        why = obstacle or (kind.effect if kind else "")
        report.append(Row(name, type(module).__name__, obstacle is None, why))
    return report
