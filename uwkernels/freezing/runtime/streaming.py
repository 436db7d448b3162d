"""What a stream keeps from one chunk to the next."""

from dataclasses import dataclass, field

from torch import Tensor

from uwkernels.freezing.program.layer import Slot


@dataclass
class StreamState:
    potentials: dict[str, Tensor] = field(default_factory=dict)  # after the latest step, by slot
    steps_done: dict[str, int] = field(default_factory=dict)  # by norms with a table for each step

    def copy(self) -> "StreamState":
        """A chunk works on a copy, so that one that fails leaves the stream as it was."""
        return StreamState(dict(self.potentials), dict(self.steps_done))

    def recall(self, slot: Slot, shape: tuple[int, ...]) -> Tensor | None:
        kept = self.potentials.get(slot.name) if slot.resumes else None
        if kept is not None and kept.shape != shape:
            raise ValueError(
                f"stream: expected chunks that differ only in their length, but {slot.name} has "
                f"potentials of shape {list(kept.shape)}, not {list(shape)}; call reset() first"
            )
        return kept

    def rows(self, slot: Slot, length: int, steps: int) -> slice:
        """Those of a table of `length` steps that this chunk's steps use."""
        first = self.steps_done.get(slot.name, 0)
        if first + steps > length:
            raise ValueError(
                f"stream: {slot.name} has statistics for {length} steps, and this chunk ends at "
                f"step {first + steps}; call reset() to begin a new sequence"
            )
        self.steps_done[slot.name] = first + steps
        return slice(first, first + steps)
