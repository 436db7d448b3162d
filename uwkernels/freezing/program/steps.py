"""A program is a list of steps, each of which calls one operation on earlier values."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uwkernels.freezing.program.functions import FUNCTIONS
from uwkernels.freezing.program.sizes import Formula, Size, Variable
from uwkernels.freezing.program.trees import leaves, map_leaves

_serials = itertools.count()


class Value(Variable):
    """A tensor, packed spikes or a number that is known only when the program runs.

    All but `dtype` and the length of `shape` serve the passes alone.
    """

    def __init__(
        self,
        shape: tuple[Size, ...] = (),
        dtype: torch.dtype | None = None,  # None for packed spikes and numbers
        order: tuple[int, ...] | None = None,  # the model's layout: dimensions, outermost first
        memory: int | None = None,  # equal for values that are views of one another
    ) -> None:
        self.shape, self.dtype, self.memory = shape, dtype, memory
        self.order = tuple(range(len(shape))) if order is None else order
        self.serial = next(_serials)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_packed(self) -> bool:
        return self.dtype is None and bool(self.shape)


@dataclass(eq=False)
class Step:
    """`op` is a key of `FUNCTIONS`, or of the run time's own operations.

    Arguments are values, formulas of sizes and constants, in any nesting.
    """

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    result: Value | list[Value | None] | None = None  # a list stands for the result's leaves
    scope: str = ""  # the modules that it came from
    writes: tuple[Value, ...] = ()  # the arguments that it changes where others can see it

    @property
    def name(self) -> str:
        """The same for `torch.add`, `Tensor.add` and `Tensor.add_`."""
        function = FUNCTIONS.get(self.op)
        return self.op if function is None else function.name

    @property
    def results(self) -> list[Value]:
        listed = self.result if isinstance(self.result, list) else [self.result]
        return [value for value in listed if value is not None]

    @property
    def operands(self) -> list[Value]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Value)]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def with_arguments(self, change: Callable[[Any], Any]) -> "Step":
        args, kwargs = map_leaves(change, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)


class Call(NamedTuple):
    """A model's arguments."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # In a stream, what the neurons that are not ours kept from the chunk before, by its name.
    # The program then returns its result, and what they keep now.
    carried: dict[str, Any] | None = None


@dataclass(eq=False)
class Program:
    inputs: Call
    steps: list[Step]
    outputs: Any
    device: torch.device
    example: str = ""  # the inputs' shapes when it was captured, for messages
    stream_obstacle: str = ""  # why its potentials cannot be carried from call to call
    needs_source_to_stream: bool = False  # whether it has neurons that were recorded step by step

    def tensors(self) -> Iterator[Tensor]:
        """Its constants, each once."""
        found = leaves([(step.args, step.kwargs) for step in self.steps])
        return iter(
            {identity_of(leaf): leaf for leaf in found if isinstance(leaf, Tensor)}.values()
        )

    def where_loaded(self) -> "Program":
        """`torch.load` may have put its constants on another device than it names."""
        devices = {x.device for x in self.tensors() if x.ndim}
        if len(devices) != 1 or self.device in devices:
            return self
        return self._on(devices.pop(), {})

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Program":
        """With `move` applied to the constants on its device, as `Module.to` does."""
        device = move(torch.empty(0, device=self.device)).device
        return self._on(
            device, {identity_of(x): move(x) for x in self.tensors() if x.device == self.device}
        )

    def _on(self, device: torch.device, moved: dict[Any, Tensor]) -> "Program":
        def change(leaf: Any) -> Any:
            if isinstance(leaf, torch.device):
                return device if leaf == self.device else leaf
            return moved.get(identity_of(leaf), leaf) if isinstance(leaf, Tensor) else leaf

        return replace(self, steps=[s.with_arguments(change) for s in self.steps], device=device)


def identity_of(x: Tensor) -> tuple[Any, ...]:
    """Equal for views that show the same weights alike, as a layer in a loop has at each step."""
    return x.untyped_storage(), x.storage_offset(), x.shape, x.stride(), x.dtype


def needed_values(tree: Any) -> Iterator[Any]:
    """The values in `tree`, and those whose sizes its formulas read."""
    for leaf in leaves(tree):
        if isinstance(leaf, Value):
            yield leaf
        elif isinstance(leaf, Formula):
            yield from leaf.reads
