"""Writes a run's figures into docs/performance.md, and draws its plot.

Usage: pytest bench --benchmark-json run.json && python bench/report.py run.json
Rows of work that the run left out stay as they are.
"""

import collections
import json
import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
HEADER = (
    "| Work | On | Ours, ms | Floor, ms | Peers, ms | Ratio | Benchmark |\n"
    "|---|---|---|---|---|---|---|\n"
)


def read(path):
    """For each piece of work, what each contender measured."""
    works = collections.defaultdict(dict)
    for benchmark in json.loads(Path(path).read_text())["benchmarks"]:
        if figures := benchmark["extra_info"]:
            file = re.search(r"test_(\w+)\.py", benchmark["fullname"])[1]
            works[benchmark["group"]][figures["who"]] = figures | {"file": file}
    return works


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def entry(who, figures):
    text = f"{who} {milliseconds(figures['seconds'])}".removeprefix("ours").strip(", ")
    note = figures["note"] if who == "ours" else re.sub(r"\d+% firing,? ?", "", figures["note"])
    return f"{text} ({note})" if note else text


def row(work, contenders):
    device, title = work.split(": ", 1)
    ours = contenders["ours"]
    ordered = sorted(contenders.items(), key=lambda item: (item[0] != "ours", item[1]["seconds"]))
    own = [entry(*item) for item in ordered if item[0].startswith("ours")]
    peers = [item for item in ordered if not item[0].startswith("ours")]
    ratio = peers[0][1]["seconds"] / ours["seconds"] if peers else None
    cells = [
        title,
        device.upper(),
        "; ".join(own),
        milliseconds(ours["floor"]) if ours["floor"] else "",
        "; ".join(entry(*item) for item in peers),
        "" if ratio is None else f"{ratio:.3g}" if ratio >= 1 else f"**{ratio:.2f}**",
        f"`{ours['file']}`",
    ]
    return f"| {' | '.join(cells)} |\n"


def update_table(works):
    page = DOCS / "performance.md"
    before, rest = page.read_text().split(HEADER)
    table = re.match(r"(\|.*\n)*", rest)[0]
    lines = table.splitlines(keepends=True)
    lines += [row(*item) for item in works.items() if "ours" in item[1]]
    rows = {tuple(line.split(" | ")[:2]): line for line in lines}
    ordered = sorted(rows, key=lambda key: key[1])
    page.write_text(before + HEADER + "".join(map(rows.get, ordered)) + rest.removeprefix(table))


def plot(curve):
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    rates = [int(re.search(r"(\d+)% firing", work)[1]) for work in curve]
    for who, label in (("ours, int8", "int8"), ("ours", "float32")):
        ratios = [c["dense, channels-last"]["seconds"] / c[who]["seconds"] for c in curve.values()]
        axes.plot(rates, ratios, "o-", label=label)
    axes.axhline(1, color="grey", linestyle="--", label="oneDNN, float32")
    axes.set(xlabel="Firing rate, %", ylabel="Speed-up", xscale="log", ylim=(0, None))
    axes.set_title(next(iter(curve.values()))["ours"]["machine"], fontsize=10)
    axes.set_xticks(rates, map(str, rates))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "firing-rate.png", dpi=110)


if __name__ == "__main__":
    works = read(sys.argv[1])
    if curve := {work: works.pop(work) for work in list(works) if "cpu: frozen conv" in work}:
        plot(curve)
    update_table(works)
