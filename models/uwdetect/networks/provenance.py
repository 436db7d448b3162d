"""Which images a model has seen, so that no score is taken from them."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uwdetect.common.threads import ahead

# How a set without a val split is divided: as version 0.1.0 did it, or in blocks of frames.
FIRST_SPLIT_RULE, SPLIT_RULE = 1, 2
DIGEST_DIGITS = 12  # at which a million images are taken for one of a million others once in 300


@dataclass(frozen=True)
class Provenance:
    """Images go by digests of their files, which hold wherever the files move."""

    split_rule: int = SPLIT_RULE
    trained_on: frozenset[str] = frozenset()
    validated_on: frozenset[str] = frozenset()  # these chose the checkpoint

    def to_json(self) -> dict[str, Any]:
        return {
            "split_rule": self.split_rule,
            "trained_on": " ".join(sorted(self.trained_on)),
            "validated_on": " ".join(sorted(self.validated_on)),
        }

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> "Provenance":
        if "provenance" not in header:
            return cls(FIRST_SPLIT_RULE)
        stored = header["provenance"]
        trained, validated = (str(stored[key]).split() for key in ("trained_on", "validated_on"))
        return cls(int(stored["split_rule"]), frozenset(trained), frozenset(validated))


def file_digests(paths: list[Path]) -> list[str]:
    return list(ahead(_digest, paths, min(8, os.cpu_count() or 1)))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_DIGITS]
