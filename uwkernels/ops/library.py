"""Registration with `torch.library`."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import or_
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.nn import Parameter

_library = torch.library.Library("uwkernels", "DEF")
_with_gradients: dict[Any, Callable[..., Any]] = {}  # each op as a plain `autograd.Function`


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


def capturable[Function: Callable[..., Any]](function: Function) -> Function:
    """Lets `freeze` record a call of `function` as one step."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        handler = interception.handler
        if handler is None:
            return function(*args, **kwargs)
        return handler.call_op(function, args, kwargs)

    return cast(Function, call)


def _key_bits(*keys: Any) -> int:
    return functools.reduce(or_, (torch._C.DispatchKeySet(key).raw_repr() for key in keys))


_KEY = torch._C.DispatchKey
# What an ordinary tensor or thread has. Any other key asks for work that only the dispatcher does.
_PLAIN_KEYS = _key_bits(
    *(_KEY.CPU, _KEY.CUDA, _KEY.AutogradCPU, _KEY.AutogradCUDA, _KEY.AutocastCPU),
    *(_KEY.AutocastCUDA, _KEY.ADInplaceOrView, _KEY.BackendSelect),
)


def needs_dispatcher(args: Iterable[Any]) -> bool:
    """Whether a tool is intercepting ops, or a tensor is of a special kind."""
    if torch.compiler.is_compiling() or torch._C._is_torch_function_mode_enabled():
        return True
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for x in args:
        if isinstance(x, Tensor):
            if type(x) is not Tensor and type(x) is not Parameter:
                return True
            keys |= torch._C._dispatch_keys(x).raw_repr()
    return bool(keys & ~_PLAIN_KEYS)


def operator[Function: Callable[..., Any]](function: Function) -> Function:
    """Register an annotated function as `torch.ops.uwkernels.<its name>`, which becomes `.op`.

    Returns a function of positional arguments that calls it. The dispatcher costs more than a
    small kernel does, so that goes around it whenever it would have nothing to add. An
    argument called `carried` holds potentials, which the op reads and then overwrites.
    """
    name = function.__name__
    written = ["carried"] if "carried" in function.__annotations__ else []
    _library.define(name + torch.library.infer_schema(function, mutates_args=written))
    _library.impl(name, function, "CompositeExplicitAutograd")
    op = getattr(torch.ops.uwkernels, name).default
    # Lists of tensors, too, are the dispatcher's to look into.
    takes_lists = any("List[Tensor]" in str(argument.type) for argument in op._schema.arguments)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if takes_lists or needs_dispatcher(args) or profiler._is_profiler_enabled:
            return op(*args)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return _with_gradients.get(op, op)(*args)
        return function(*args)

    vars(call)["op"] = op
    return cast(Function, call)


def fake[Function: Callable[..., Any]](call: Any) -> Callable[[Function], Function]:
    """Register the function that gives the shapes, dtypes and strides of an operator's results."""
    return cast(Callable[[Function], Function], torch.library.register_fake(call.op, lib=_library))


def gradient[Function: Callable[..., Any]](
    call: Any, save: Callable[..., None]
) -> Callable[[Function], Function]:
    """Register an operator's backward pass. `save(ctx, inputs, output)` keeps what it needs."""
    op, function = call.op, call.__wrapped__

    def forward(ctx: Any, *args: Any) -> Any:
        output = function(*args)
        save(ctx, args, output)
        return output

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
        methods = {"forward": staticmethod(forward), "backward": staticmethod(first_order)}
        direct: Any = type(f"uwkernels_{function.__name__}", (torch.autograd.Function,), methods)
        _with_gradients[op] = direct.apply
        return backward

    return register
