"""Everything that can be told about a data set without a model."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass, replace

from uwdetect.common.files import StrPath
from uwdetect.common.terminal import progress_bar
from uwdetect.common.threads import ahead
from uwdetect.data.dataset import Dataset, Sample, check_usable, open_splits, read_samples
from uwdetect.data.readers.classes import Classes
from uwdetect.data.readers.records import Findings, Layout, Part
from uwdetect.errors import InputError
from uwdetect.media.images import read_reduced


@dataclass(frozen=True)
class SplitAudit:
    data: Dataset  # the samples that can be used
    boxes: Counter[str]  # by class; in a split without images, as annotated
    findings: Findings


def audit(path: StrPath) -> dict[str, SplitAudit]:
    """Reads every annotation and decodes every image of each split."""
    splits = open_splits(path)
    layout = splits.layout
    audits: dict[str, SplitAudit] = {}
    seen: dict[bytes, str] = {}  # the split in which each picture first appears
    unread = Dataset(layout.source, layout.names or (), [], {})
    for split in splits.names:
        findings = Findings()
        audits[split] = SplitAudit(unread, Counter(), findings)
        with findings.collecting():
            audits[split] = _audit_split(layout, splits.read(split), split, seen, findings)
        layout = replace(layout, strays=[])  # said once
    return audits


def _audit_split(
    layout: Layout, part: Part, split: str, seen: dict[bytes, str], findings: Findings
) -> SplitAudit:
    classes = Classes(layout, part)
    if not any(entry.image and entry.image.is_file() for entry in part.entries):
        findings.problems.append(f"{layout.source}: the {split!r} split has no images")
        data = Dataset(layout.source, classes.names, [], {})
        return SplitAudit(data, _annotated(part, classes, findings), findings)

    data = read_samples(layout, part, classes, findings)
    samples, own = [], set()
    with progress_bar() as bar:
        digests = ahead(_digest, data, min(16, os.cpu_count() or 1))
        tracked = bar.track(digests, len(data), description=f"checking {split}")
        for sample, digest in zip(data, tracked, strict=True):
            if isinstance(digest, Exception):
                findings.problems.append(str(digest))
                continue
            if seen.setdefault(digest, split) != split:
                findings.note(f"images that are also in {seen[digest]}", sample.path)
            elif digest in own:
                findings.note("images that are copies of another", sample.path)
            own.add(digest)
            samples.append(sample)
    data = replace(data, samples=samples)
    if split != "test":  # published test sets often come without labels
        check_usable(data, split, findings)
    boxes = Counter(data.names[label] for sample in data for label in sample.labels.tolist())
    return SplitAudit(data, boxes, findings)


def _digest(sample: Sample) -> bytes | Exception:
    try:
        return hashlib.sha256(read_reduced(sample.path, 256)[0].data).digest()
    except (InputError, OSError) as error:
        return error


def _annotated(part: Part, classes: Classes, findings: Findings) -> Counter[str]:
    counts: Counter[str] = Counter()
    for entry in part.entries:
        with findings.collecting():
            numbers = [classes.number(box) for box in entry.annotation.boxes]
            counts.update(classes.names[number] for number in numbers if number is not None)
    return counts
