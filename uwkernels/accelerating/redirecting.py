"""Subclasses of `Conv2d` that call `F.conv2d` themselves, often once for each step.

Their own code still runs. Only its calls of `F.conv2d` come to us.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uwkernels.accelerating.patching import Accelerated, suits_kernels
from uwkernels.accelerating.recognising import names_in
from uwkernels.accelerating.synapses import can_check, work_of
from uwkernels.backends import uses_triton
from uwkernels.ops.checked_conv import checked_conv2d
from uwkernels.ops.geometry import layer_geometry


def calls_conv2d(module: nn.Module) -> bool:
    code = getattr(type(module).forward, "__code__", None)
    return isinstance(module, nn.Conv2d) and code is not None and "conv2d" in names_in(code)


class _AllStepsAtOnce(TorchFunctionMode):
    """Serves `F.conv2d(x[t], ...)` with the layer's own weights from one convolution of all `x`."""

    def __init__(self, layer: Any, x: Tensor) -> None:
        super().__init__()
        self._layer, self._x = layer, x
        self._operands = x, layer.weight, *([] if layer.bias is None else [layer.bias])
        self._state = self._present_state()
        self._steps: dict[int, tuple[Tensor, int]] = {}  # each slice of `x`, by its `id`
        self._results: list[Tensor | None] = []

    def _present_state(self) -> tuple[Any, ...]:
        versions = [(x._version, x.data_ptr()) for x in self._operands]
        return *versions, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.conv2d and not kwargs and (found := self._convolved(*args)) is not None:
            return found
        result = func(*args, **kwargs or {})
        if func is Tensor.__getitem__ and args[0] is self._x and type(args[1]) is int:
            self._steps[id(result)] = result, args[1]
        elif func is Tensor.unbind and args[0] is self._x and args[1:] in ((), (0,)) and not kwargs:
            self._steps.update({id(part): (part, step) for step, part in enumerate(result)})
        elif getattr(func, "__name__", "") == "__get__" and func.__self__ is Tensor.data:
            self._state = ()  # writes through `.data` leave no trace
        return result

    def _convolved(self, x: Any, weight: Any = None, bias: Any = None, *options: Any) -> Any:
        layer, shape = self._layer, layer_geometry(self._layer)
        is_the_layers = weight is self._operands[1] and bias is layer.bias
        if id(x) not in self._steps or not is_the_layers or self._state != self._present_state():
            return None
        if shape is None or options != (layer.stride, layer.padding, layer.dilation, layer.groups):
            return None
        if not self._results:
            self._results = [*_Steps.apply(checked_conv2d(self._x, weight, bias, shape, False))]
        step = self._steps[id(x)][1]
        result, self._results[step] = self._results[step], None  # its reader may write into it
        return result


class _Steps(torch.autograd.Function):
    """`unbind`, with results that may be written into, as those of `F.conv2d` may."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(step.data for step in x)  # `.data` is no view to autograd

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return torch.stack(grads)


class RedirectedConv(Accelerated):
    effect = "its own code runs; on a CPU, its steps are convolved at once, and event-driven"

    @staticmethod
    def obstacle(module: Any) -> str | None:
        return None if layer_geometry(module) else "it does not pad both sides alike with zeros"

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.work = work_of(module)

    def run(self, x: Any) -> Any:
        layer = self.module
        if torch.compiler.is_compiling() or not suits_kernels(x) or uses_triton(x) or x.ndim != 5:
            return NotImplemented
        if x.is_inference() or layer.weight.is_inference():  # nothing would tell of a write
            return NotImplemented
        shape = layer_geometry(layer)
        if shape is None or not can_check(x, layer.weight, shape):
            return NotImplemented
        with _AllStepsAtOnce(layer, x):
            return self.own_forward(x)
