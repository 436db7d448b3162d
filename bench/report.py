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
COLUMNS = (
    "Work",
    "On",
    "Ours, ms",
    "Floor, ms",
    "Fastest peer",
    "Its ms",
    "Ratio",
    "Firing, %",
    "Our peak, GB",
    "Its peak, GB",
    "Benchmark",
)
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|\n"
ELSEWHERE = "todays_models"  # whose figures are in docs/drop-in.md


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


def noted(pattern, figures):
    found = re.search(pattern, figures["note"])
    return found[1] if found else ""


def rows_of(work, contenders):
    """One for each form of ours, beside the fastest peer."""
    device, title = work.split(": ", 1)
    peers = [who for who in contenders if not who.startswith("ours")]
    fastest = min(peers, key=lambda who: contenders[who]["seconds"], default="")
    peer = contenders.get(fastest)
    for who in sorted(contenders.keys() - peers):
        ours = contenders[who]
        ratio = peer and peer["seconds"] / ours["seconds"]
        cells = [
            title + who.removeprefix("ours").replace(",", ";", 1),
            device.upper(),
            milliseconds(ours["seconds"]),
            milliseconds(ours["floor"]) if ours["floor"] else "",
            fastest,
            milliseconds(peer["seconds"]) if peer else "",
            "" if not peer else f"{ratio:.3g}" if ratio >= 1 else f"**{ratio:.2f}**",
            noted(r"(\d+)% firing", ours),
            *(noted(r"peak ([\d.]+) GB", each) if each else "" for each in (ours, peer)),
            f"`{ours['file']}`",
        ]
        yield f"| {' | '.join(cells)} |\n"


def update_table(works):
    page = DOCS / "performance.md"
    before, rest = page.read_text().split(HEADER)
    table = re.match(r"(\|.*\n)*", rest)[0]
    lines = table.splitlines(keepends=True)
    for work, contenders in works.items():
        if contenders.get("ours", {}).get("file") not in (None, ELSEWHERE):
            lines += rows_of(work, contenders)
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
