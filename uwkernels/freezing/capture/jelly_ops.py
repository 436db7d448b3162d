"""SpikingJelly 2's own neuron operators, which a subclass of its neurons still calls."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from uwkernels.freezing.program.layer import Neuron
from uwkernels.freezing.runtime.operations import fire

_LIKE_OURS = ("sj_if::forward", "sj_lif::forward", "sj_plif::forward")


class JellyOps(TorchFunctionMode):
    """Fires with our neuron in their place, so that the passes can fuse it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = getattr(func, "_schema", None)
        if schema is None or schema.name not in _LIKE_OURS:
            return func(*args, **kwargs or {})
        given = {argument.name: argument.default_value for argument in schema.arguments}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        learned = given.get("w")
        if isinstance(learned, Tensor) and learned.ndim:
            return func(*args, **kwargs or {})
        tau = given.get("tau", 0.0) if learned is None else 1 / learned.float().sigmoid().item()
        neuron = Neuron(
            given["threshold"],
            rest=given["reset"] or 0.0,
            soft_reset=given["reset"] is None,
            tau=tau,
            decay_input=given.get("decay_input", True),
        )
        # The third result, the potentials before the reset, serves only the gradient.
        return *fire(given["x"], given["v"], neuron, given["store_v_seq"]), None
