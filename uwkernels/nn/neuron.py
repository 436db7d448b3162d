"""Neurons. They keep no state: every call is a whole sequence from rest."""

from typing import Any

from torch import Tensor, nn

from uwkernels.ops.layout import is_channels_last, reshaped
from uwkernels.ops.library import interception
from uwkernels.ops.neuron.functional import fire_from_rest
from uwkernels.ops.neuron.rule import Constants, binary_constants, integer_constants


class Neuron(nn.Module):
    """Currents `[T, ...]` to spikes. An option that is a `Parameter` learns."""

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def constants(self) -> Constants:
        raise NotImplementedError

    @property
    def has_memory(self) -> bool:
        """Whether a step depends on those before it."""
        return True

    def _keep(self, **options: Any) -> None:
        for name, value in options.items():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, x: Tensor) -> Tensor:
        return fire_from_rest(type(self).__name__, x, self.constants())

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}=tensor of shape {list(x.shape)}" if isinstance(x, Tensor) else f"{name}={x!r}"
            for name, x in self._options().items()
        )


class IF(Neuron):
    """The options are those of `ops.if_neuron`."""

    def __init__(
        self,
        threshold: float | Tensor = 1.0,
        reset: float | None = 0.0,
        surrogate: str = "sigmoid",
        alpha: float | None = None,
        detach_reset: bool = False,
        strict: bool = False,
    ) -> None:
        super().__init__()
        # Not `self.reset`, which SpikingJelly's `reset_net` would try to call.
        self._keep(
            threshold=threshold, v_reset=reset, surrogate=surrogate, alpha=alpha,
            detach_reset=detach_reset, strict=strict,
        )  # fmt: skip
        # A bad option fails here, not in the first call.
        binary_constants(type(self).__name__, **IF._options(self))

    def _options(self) -> dict[str, Any]:
        names = ("threshold", "strict", "surrogate", "alpha", "detach_reset")
        return {name: getattr(self, name) for name in names} | {"reset": self.v_reset}

    def constants(self) -> Constants:
        return binary_constants(type(self).__name__, **self._options())


class LIF(IF):
    """`IF` with a leak. The options are those of `ops.lif_neuron`."""

    def __init__(
        self,
        tau: float | Tensor = 2.0,
        decay_input: bool = True,
        *,
        decay: float | Tensor | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._keep(tau=tau, decay_input=decay_input, decay=decay)
        self.constants()

    def _options(self) -> dict[str, Any]:
        names = ("tau", "decay_input") if self.decay is None else ("decay",)
        return {name: getattr(self, name) for name in names} | super()._options()


class ILIF(Neuron):
    """Integer spikes. The options are those of `ops.integer_neuron`.

    With `decay=0` it has no memory, and takes a tensor of any shape, with or without time.
    """

    def __init__(
        self,
        levels: int = 4,
        decay: float | Tensor = 0.25,
        threshold: float | Tensor = 1.0,
        normalize: bool = False,
        detach_reset: bool = True,
    ) -> None:
        super().__init__()
        self._keep(
            levels=levels, decay=decay, threshold=threshold, normalize=normalize,
            detach_reset=detach_reset,
        )  # fmt: skip
        self.constants()

    def _options(self) -> dict[str, Any]:
        names = ("levels", "decay", "threshold", "normalize", "detach_reset")
        return {name: getattr(self, name) for name in names}

    def constants(self) -> Constants:
        return integer_constants(type(self).__name__, **self._options())

    @property
    def has_memory(self) -> bool:
        return isinstance(self.decay, Tensor) or self.decay != 0

    def forward(self, x: Tensor) -> Tensor:
        if self.has_memory or not isinstance(x, Tensor):
            return super().forward(x)
        # As one step, with any channels in the third dimension, so that their layout is kept.
        has_time = x.ndim > 3 and is_channels_last(x)
        spikes = super().forward((x.flatten(0, 1) if has_time else x).unsqueeze(0))
        is_recorded = interception.handler is not None  # by `freeze`, which knows only `reshape`
        return spikes.reshape(x.shape) if is_recorded else reshaped(spikes, x.shape)
