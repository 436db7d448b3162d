"""Registration with `torch.library`."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_library = torch.library.Library("uwkernels", "DEF")


class _Interception(threading.local):
    """While `freeze` runs a model in this thread, `handler` gets the calls of our functions."""

    def __init__(self) -> None:
        self.handler: Any = None


interception = _Interception()


@contextmanager
def without_interception() -> Iterator[None]:
    handler, interception.handler = interception.handler, None
    try:
        yield
    finally:
        interception.handler = handler


def capturable(function: Function) -> Function:
    """Lets `freeze` record a call of `function` as one step."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        handler = interception.handler
        if handler is None:
            return function(*args, **kwargs)
        return handler.call_op(function, args, kwargs)

    return cast(Function, call)


def operator(function: Function) -> Function:
    """Register an annotated function as `torch.ops.uwkernels.<its name>`, and return that op.

    A call costs less than half of what one through `torch.library.custom_op` does. An
    argument called `carried` holds potentials, which the op reads and then overwrites.
    """
    name = function.__name__
    written = ["carried"] if "carried" in function.__annotations__ else []
    _library.define(name + torch.library.infer_schema(function, mutates_args=written))
    _library.impl(name, function, "CompositeExplicitAutograd")
    return cast(Function, getattr(torch.ops.uwkernels, name).default)


def fake(op: Any) -> Callable[[Function], Function]:
    """Register the function that gives the shapes, dtypes and strides of `op`'s results."""
    return cast(Callable[[Function], Function], torch.library.register_fake(op, lib=_library))


def gradient(op: Any, save: Callable[..., None]) -> Callable[[Function], Function]:
    """Register `op`'s backward pass. `save(ctx, inputs, output)` keeps what it needs."""

    def register(backward: Function) -> Function:
        @functools.wraps(backward)
        def first_order(ctx: Any, *grads: Any) -> Any:
            # Autograd cannot see into a kernel, so a second derivative would be silently wrong.
            if torch.is_grad_enabled():
                raise RuntimeError(
                    f"{op.name()}: create_graph=True is not supported by the kernels; "
                    'run the forward pass under uwkernels.backend("reference")'
                )
            return backward(ctx, *grads)

        torch.library.register_autograd(op, first_order, setup_context=save, lib=_library)
        return backward

    return register
