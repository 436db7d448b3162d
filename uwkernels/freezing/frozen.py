"""The module that `freeze` returns."""

import copy
import copyreg
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from uwkernels.freezing.capture.source import Source
from uwkernels.freezing.program.steps import Call, Program
from uwkernels.freezing.report import Report, Row, report_on
from uwkernels.freezing.runtime.operations import Unmet
from uwkernels.freezing.runtime.streaming import StreamState
from uwkernels.freezing.variant import Variant
from uwkernels.ops.checks import check_tensor

MOST_VARIANTS = 16


class Frozen(nn.Module):
    """Runs a model's program without gradients, at a fixed precision, and on a GPU as a CUDA graph.

    A program holds for the calls on which the model decides alike. For any other, the model is
    captured again from `source`, which a loaded file does not have.
    """

    def __init__(self, variant: Variant, precision: str, source: Source | None) -> None:
        super().__init__()
        self.precision, self.training = precision, False
        self.replays = True  # as CUDA graphs; false for a caller that records its own
        self._source = source
        self._set_variants([variant])

    @property
    def program(self) -> Program | None:
        """That for the example; None if the whole model runs as it is."""
        return self._first.program

    def _set_variants(self, variants: list[Variant]) -> None:
        self._first, self._variants = variants[0], variants
        # With a source, its weights are the state, and these follow from them.
        self._buffers.clear()
        for index, tensor in enumerate(self.program.tensors() if self.program else ()):
            self.register_buffer(f"constant{index}", tensor, persistent=self._source is None)

    def forward(self, x: Any, *others: Any, **kwargs: Any) -> Any:
        call = Call((x, *others), kwargs)
        if torch.compiler.is_compiling():
            return self._first.run(call)
        if torch.jit.is_tracing():  # whose graph would run the kernels without their checks
            raise RuntimeError("freeze: torch.jit cannot trace a frozen model; use torch.export")
        return self._serve(call, self._run)

    def _run(self, variant: Variant, call: Call) -> Any:
        if variant.replayer and self.replays and not torch.cuda.is_current_stream_capturing():
            return variant.replayer(call)
        return variant.run(call)

    def _serve(self, call: Call, run: Callable[[Variant, Call], Any]) -> Any:
        for x in call.args:
            if isinstance(x, Tensor):
                check_tensor("freeze", "the input", x)
        variants = self._variants
        for variant in variants:
            try:
                result = run(variant, call)
            except Unmet:
                continue
            if variant is not variants[0]:  # the next call is likely to be like this one
                self._variants = [variant, *(other for other in variants if other is not variant)]
            return result
        variant = self._capture(call)
        try:
            result = run(variant, call)
        except Unmet:  # it decides on values that lie within rounding of its test, or on chance
            return run(Variant(None, self.precision, self._source, "it decides by chance"), call)
        self._variants = [variant, *self._variants[: MOST_VARIANTS - 1]]
        return result

    def _capture(self, call: Call) -> Variant:
        expected = self.program.inputs.args if self.program else ()
        for given, example in zip(call.args, expected, strict=False):
            if getattr(example, "dtype", None) is not None:
                check_tensor("freeze", "the input", given)
        if self._source is None:
            got = ", ".join(
                f"{list(x.shape)} {x.dtype}" for x in call.args if isinstance(x, Tensor)
            )
            raise ValueError(
                f"this model was saved for inputs like {self.program and self.program.example}. "
                f"It refuses {got or 'these'}, or decides otherwise for that; to serve such an "
                "input, freeze the model with it as the example"
            )
        return Variant.of(self._source, call, self.precision)

    def stream(self) -> "Stream":
        """A callable like this one, whose neurons keep their potentials from call to call."""
        program = self.program
        obstacle = (
            program.stream_obstacle if program else f"it runs as it is ({self._first.reason})"
        )
        if program and program.needs_source_to_stream and self._source is None:
            obstacle = obstacle or "its neurons are not of a kind whose potentials a file can carry"
        if obstacle:
            raise ValueError(f"stream: this model cannot carry its potentials, for {obstacle}")
        return Stream(self)

    def report(self) -> Report:
        """A row for each fused layer, and for whatever was not fused. Print it."""
        if self.program is None:
            return Report([Row("(model)", False, f"runs as it is: {self._first.reason}")])
        return report_on(self.program)

    def extra_repr(self) -> str:
        return f"{self.precision}, {self.report()}"

    def train(self, mode: bool = True) -> Self:
        """A snapshot stays in evaluation mode, also inside a model that trains."""
        return self

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        if self._source is not None:
            self._source.move(fn)
        program = self.program and self.program.moved(fn)
        self._set_variants([Variant(program, self.precision, self._source, self._first.reason)])
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._source is not None:
            self._source.model.state_dict(destination=destination, prefix=prefix)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: Any, strict: bool,
        missing: list[str], unexpected: list[str], errors: list[str],
    ) -> None:  # fmt: skip
        """What was arranged or recorded for the old weights is made anew."""
        if self._source is None:
            super()._load_from_state_dict(
                state, prefix, metadata, strict, missing, unexpected, errors
            )
            self._set_variants([Variant(self.program, self.precision, None)])
            return
        own = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
        with self._source.lock:
            absent, unknown = self._source.model.load_state_dict(own, strict=False)
            missing += [prefix + key for key in absent]
            unexpected += [prefix + key for key in unknown]
            self._set_variants([Variant.of(self._source, self._source.example, self.precision)])

    def __getstate__(self) -> dict[str, Any]:
        """Only the program: each device has its own order of weights, and its own recordings."""
        state = {
            key: value for key, value in vars(self).items() if key not in ("_first", "_variants")
        }
        return state | {"_stored": (self.program, self._first.reason)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        program, reason = state.pop("_stored")
        super().__setstate__(state)
        self._set_variants(
            [Variant(program and program.where_loaded(), self.precision, self._source, reason)]
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A model that cannot be pickled is left out, and the program alone then serves."""
        state = self.__getstate__()
        if self.program and self._source and not self._source.can_be_pickled():
            state["_source"] = None
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Frozen":
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


class Stream:
    """Chunks of any lengths give what the whole sequence would. Each stream is for one thread."""

    def __init__(self, frozen: Frozen) -> None:
        self._frozen = frozen
        self.reset()

    def reset(self) -> None:
        """Brings the neurons to rest, for a new sequence."""
        source = self._frozen._source
        self._state = StreamState()
        self._carried: dict[str, Any] | None = {} if source is not None and source.places else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def run(variant: Variant, call: Call) -> Any:
            if variant.program is None or variant.program.stream_obstacle:
                reason = variant.program.stream_obstacle if variant.program else variant.reason
                raise ValueError(f"stream: this chunk cannot carry its potentials, for {reason}")
            state = self._state.copy()
            return variant.run(call, state), state

        result, self._state = self._frozen._serve(Call(args, kwargs, self._carried), run)
        if self._carried is not None:
            result, self._carried = result
        return result
