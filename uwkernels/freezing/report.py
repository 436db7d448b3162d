"""What `freeze` fused, what it did not, and why."""

from collections import Counter
from typing import NamedTuple

from uwkernels.freezing.passes.parts import CONVOLUTIONS
from uwkernels.freezing.program.layer import Layer
from uwkernels.freezing.program.steps import Program, Step, Value

_BOOKKEEPING = ("size", "expect", "regroup", "identity")
_SOURCES = {
    "spikes": "event-driven convolution",
    "integers": "event-driven convolution of small whole numbers",
    "levels": "dense convolution of small whole numbers",
    "floats": "dense convolution",
}


class Row(NamedTuple):
    name: str  # of the modules
    fused: bool
    why: str  # what the fused layer holds, or the reason that there is none


class Report(list[Row]):
    def __repr__(self) -> str:
        lines = [f"{sum(row.fused for row in self)} fused layers"]
        width = min(48, max((len(row.name) for row in self), default=0))
        for row in self:
            lines.append(
                f"{row.name:<{width}}  {'fused' if row.fused else 'not fused':<9}  {row.why}"
            )
        return "\n".join(lines)


def report_on(program: Program) -> Report:
    report, others = Report(), Counter[str]()
    for step in program.steps:
        if step.op == "layer":
            report.append(Row(_innermost(step.scope), True, _contents(step.args[0], step)))
        elif reason := why_not_fused(step):
            report.append(Row(step.scope, False, reason))
        elif step.op not in _BOOKKEEPING and not step.op.startswith("math."):
            others[step.name.removeprefix("ops.")] += 1
    if others:
        counts = ", ".join(f"{count} {name}" for name, count in others.most_common())
        report.append(Row("(other steps)", False, f"each runs on its own: {counts}"))
    return report


def _innermost(scopes: str) -> str:
    names = scopes.split(", ")
    return ", ".join(a for a in names if not any(b.startswith(f"{a}.") for b in names))


def _contents(layer: Layer, step: Step) -> str:
    has_integers = layer.weight is not None and not layer.weight.is_floating_point()
    parts = {
        _SOURCES.get(layer.source, "")
        + (" with integer weights" if has_integers else ""): layer.source != "none",
        "scale and shift": layer.shift is not None,
        "shortcut": step.args[2] is not None,
        "SiLU": layer.silu,
        "neuron": layer.neuron is not None,
    }
    why = "; its input is not known to be spikes" if layer.source == "floats" else ""
    return ", ".join(part for part, is_there in parts.items() if is_there) + why


def why_not_fused(step: Step) -> str | None:
    if step.op == "module":
        return f"runs as it is: {step.args[0].reason}"
    if step.op == "hook":
        return "has a hook, for which its input and output are made in full"
    if step.op == "python":
        return f"calls {getattr(step.args[0], '__name__', 'a function')}, which no file can hold"
    if step.op == "number":
        return "reads a value, and gets a program for each way that it then goes"
    if step.op == "ops.fire":
        return "a neuron on its own: no convolution is beside it, or all its potentials are read"
    if step.name in CONVOLUTIONS:
        if isinstance(step.argument(1, "weight"), Value):
            return f"{step.name}: its weights depend on the input"
        return f"{step.name}: no spikes go in and no neuron follows, or it has no kernel's form"
    return None
