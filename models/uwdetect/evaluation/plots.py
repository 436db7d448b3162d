"""The plots of an evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from uwdetect.common.figures import figure_style, save_figure
from uwdetect.evaluation.curves import CONFIDENCES, RECALLS
from uwdetect.evaluation.matching import RIGHT, WRONG, best_ious

if TYPE_CHECKING:
    from uwdetect.evaluation.metrics import Metrics

MAX_LEGEND = 20  # with more classes than this, their curves are grey and unnamed
MAX_CONFUSED = 40  # the confusion matrix draws the most frequent classes


def save_plots(metrics: "Metrics", confusion: np.ndarray, folder: Path) -> None:
    with figure_style():
        figures = {
            "pr_curves": _pr_curves(metrics),
            "confidence_curves": _confidence_curves(metrics),
            "confusion_matrix": _confusion_matrix(metrics, confusion),
            "confidence_histogram": _confidence_histogram(metrics),
            "iou_confidence": _iou_confidence(metrics),
        }
        for name, figure in figures.items():
            save_figure(figure, folder / f"{name}.png")


def _figure(width: float = 7.5, height: float = 5) -> Figure:
    return Figure((width, height), layout="constrained")


def _captions(metrics: "Metrics") -> dict[str, str]:
    captions = {}
    for number, name in enumerate(metrics.evidence.names):
        short = name if len(name) <= 28 else f"{name[:27]}…"
        captions[name] = short if name.isascii() else f"{number}: {short}"
    return captions


def _lines(axes: Axes, x: np.ndarray, rows: Sequence[np.ndarray]) -> None:
    """A line per class, then their mean."""
    for number, row in enumerate(rows):
        colour = f"C{number % 10}" if len(rows) <= MAX_LEGEND else "0.75"
        axes.plot(x, row, "-" if number < 10 else "--", color=colour, linewidth=1.2)
    axes.plot(x, np.nansum(rows, 0) / len(rows), color="black", linewidth=2.5)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)


def _legend(figure: Figure, labels: list[str]) -> None:
    """Names the lines of `_lines`. Given outright, a label may start with an underscore."""
    start = 0 if len(labels) <= MAX_LEGEND + 1 else len(labels) - 1
    lines = figure.axes[0].lines[start : len(labels)]
    figure.legend(lines, labels[start:], loc="outside right center", frameon=False)


def _pr_curves(metrics: "Metrics") -> Figure:
    figure, captions = _figure(), _captions(metrics)
    axes = figure.subplots()
    _lines(axes, RECALLS, [curves.precisions[0] for curves in metrics.evidence.curves.values()])
    axes.set(xlabel="recall", ylabel="precision", title="Precision against recall, with AP50")
    labels = [f"{captions[name]} {row.ap50:.3f}" for name, row in metrics.classes.items()]
    _legend(figure, [*labels, f"mean {metrics.map50:.3f}"])
    return figure


def _confidence_curves(metrics: "Metrics") -> Figure:
    figure, captions = _figure(13, 4.6), _captions(metrics)
    rates = np.array([curves.by_confidence for curves in metrics.evidence.curves.values()])
    rates[:, 0][rates[:, 1] == 0] = np.nan  # the line ends with the last right detection
    for index, axes in enumerate(figure.subplots(1, 3)):
        _lines(axes, CONFIDENCES, list(rates[:, index]))
        axes.axvline(metrics.confidence, color="black", linestyle=":")
        axes.set(xlabel="lowest confidence reported", title=("precision", "recall", "F1")[index])
    figure.suptitle(f"At IoU 0.5; highest mean F1 {metrics.f1:.3f}, at {metrics.confidence}")
    _legend(figure, [*(captions[name] for name in metrics.classes), "mean"])
    return figure


def _confusion_matrix(metrics: "Metrics", counts: np.ndarray) -> Figure:
    names = [*_captions(metrics).values(), "(background)"]
    totals = (counts.sum(0) + counts.sum(1))[:-1]
    frequent = np.argsort(-totals, kind="stable")[: min(MAX_CONFUSED, np.count_nonzero(totals))]
    shown = [*sorted(frequent), len(totals)]
    shares = (counts / counts.sum(1, keepdims=True).clip(1))[np.ix_(shown, shown)]
    side = 4 + 0.35 * len(shown)
    figure = _figure(side + 1.2, side)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="share of the row")
    for (row, column), count in np.ndenumerate(counts[np.ix_(shown, shown)]):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=9)
    ticks = range(len(shown)), [names[i] for i in shown]
    axes.set_xticks(*ticks, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(*ticks)
    title = f"Boxes at confidence {metrics.confidence} and IoU 0.5"
    axes.set(xlabel="detected", ylabel="true", title=title)
    return figure


def _confidence_histogram(metrics: "Metrics") -> Figure:
    scores = np.concatenate([image.scores for image in metrics.evidence.images])
    verdicts = np.concatenate([image.verdicts[:, 0] for image in metrics.evidence.images])
    figure = _figure()
    axes = figure.subplots()
    most = 1
    for verdict, label, colour in ((WRONG, "wrong", "C1"), (RIGHT, "right", "C0")):
        counts, edges = np.histogram(scores[verdicts == verdict], 40, (0, 1))
        axes.stairs(counts, edges, fill=True, alpha=0.6, color=colour, label=label)
        most = max(most, int(counts.max()))
    axes.axvline(metrics.confidence, color="black", linestyle=":", label="highest mean F1")
    axes.set(xlim=(0, 1), ylim=(0.7, 2 * most), yscale="log", xlabel="confidence")
    axes.set(ylabel="detections", title="Confidence of right and wrong detections, at IoU 0.5")
    axes.yaxis.set_major_formatter("{x:,.0f}")  # the default is mathematics, which is off
    axes.tick_params("y", which="minor", labelleft=False)
    axes.legend()
    return figure


def _iou_confidence(metrics: "Metrics") -> Figure:
    scores = np.concatenate([image.scores for image in metrics.evidence.images])
    ious = np.concatenate([best_ious(image) for image in metrics.evidence.images])
    counts, edges, _ = np.histogram2d(scores, ious.clip(0, 1), 40, ((0, 1), (0, 1)))
    figure = _figure()
    axes = figure.subplots()
    mesh = axes.pcolormesh(edges, edges, counts.T, norm=LogNorm(1, max(10, counts.max())))
    bar = figure.colorbar(mesh, label="detections", format="{x:,.0f}")
    bar.minorticks_off()
    totals = np.histogram(scores, edges, weights=ious)[0]
    means = totals / np.where(counts.sum(1), counts.sum(1), np.nan)
    axes.plot((edges[:-1] + edges[1:]) / 2, means, ".-", color="red", label="mean")
    axes.set(xlabel="confidence", ylabel="highest IoU with a true box of the class")
    axes.set(title="IoU against confidence")
    axes.legend(loc="lower right")
    return figure
